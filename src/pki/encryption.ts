import { parse, stringify } from "yaml";
import { sha256 } from "../os/files.ts";

// The API server's EncryptionConfiguration. For each resource, the first key of the first provider writes, and all read.

interface NamedKey {
  name: string;
  secret: string;
}

/** One field, named for its kind. `identity` and `kms` have no keys. */
type Provider = Record<string, { keys?: NamedKey[] } | null>;

interface Entry {
  resources: string[];
  providers: Provider[];
}

/** A key that the file itself holds. */
export interface LocalKey extends NamedKey {
  provider: string;
  resources: string[];
}

function toYaml(value: unknown): string {
  return stringify(value, { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false });
}

function read(config: string): { resources: Entry[] } {
  return parse(config, { logLevel: "silent" });
}

function withProviders(config: string, change: (providers: Provider[]) => Provider[]): string {
  const document = read(config);
  const resources = document.resources.map((entry) => ({ ...entry, providers: change(entry.providers) }));
  return toYaml({ ...document, resources });
}

/** Changes a provider's keys, and leaves it out if none remains. */
function withKeys(provider: Provider, change: (keys: NamedKey[]) => NamedKey[]): Provider[] {
  const [kind = "", settings] = Object.entries(provider).find(([, value]) => value?.keys) ?? [];
  if (!settings?.keys) return [provider];
  const keys = change(settings.keys);
  return keys.length > 0 ? [{ [kind]: { ...settings, keys } }] : [];
}

function withWriter(config: string, change: (keys: NamedKey[]) => NamedKey[]): string {
  return withProviders(config, (all) => all.flatMap((one, i) => (i === 0 ? withKeys(one, change) : [one])));
}

/** The EncryptionConfiguration of a cluster that has one key. */
export function encryptionConfigFor(secret: string): string {
  const providers = [{ secretbox: { keys: [{ name: "key-1", secret }] } }, { identity: {} }];
  return toYaml({
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers }],
  });
}

/** Undefined for a cluster whose configuration is not garboard's. */
export function configOf(keys: { encryption: string; encryptionConfig?: string | undefined }): string | undefined {
  return keys.encryption ? (keys.encryptionConfig ?? encryptionConfigFor(keys.encryption)) : undefined;
}

/** The keys in an EncryptionConfiguration, of any provider and for any resource. */
export function secretsIn(configuration: unknown): string[] {
  const fields = Object.entries(typeof configuration === "object" && configuration !== null ? configuration : {});
  return fields.flatMap(([key, value]) => (key === "secret" ? [String(value)] : secretsIn(value)));
}

export function localKeysIn(config: string | undefined): LocalKey[] {
  return (config === undefined ? [] : read(config).resources).flatMap(({ resources, providers }) =>
    providers
      .flatMap((provider) => Object.entries(provider))
      .flatMap(([provider, settings]) => (settings?.keys ?? []).map((key) => ({ ...key, provider, resources }))),
  );
}

/** What a value in etcd begins with, if this key encrypted it. */
export function prefixOf({ provider, name }: LocalKey): string {
  return `k8s:enc:${provider}:v1:${name}:`;
}

/** Such as `secrets`, `widgets.example.com`, `*.apps`, `*.` for the core group, and `*.*`. */
export function encryptedResources(config: string): string[] {
  return read(config).resources.flatMap(({ resources }) => resources);
}

export function covers(pattern: string, resource: string): boolean {
  const split = (name: string): string[] => /^([^.]*)\.?(.*)$/.exec(name.toLowerCase())?.slice(1) ?? [];
  const [[plural, group], [own, ownGroup]] = [split(pattern), split(resource)];
  return (plural === "*" || plural === own) && (group === "*" || group === ownGroup);
}

/** The number of the newest key that a rotation has named, or 1. It says which of two configurations is the later. */
export function latestNumber(keys: NamedKey[]): number {
  return Math.max(1, ...keys.map(({ name }) => Number(/^key-(\d{1,9})-[\da-f]{8}$/.exec(name)?.[1] ?? 1)));
}

/** Adds a key that reads, wherever a local key writes. Its name is one that no backup has for another key. */
export function withReadingKey(config: string, secret: string): string {
  const name = `key-${latestNumber(localKeysIn(config)) + 1}-${sha256(secret).slice(0, 8)}`;
  return withWriter(config, (keys) => [...keys, { name, secret }]);
}

export function withWritingKey(config: string, secret: string): string {
  return withWriter(config, (keys) =>
    keys.toSorted((a, b) => Number(b.secret === secret) - Number(a.secret === secret)),
  );
}

/** Drops every other local key. */
export function withOnlyKey(config: string, secret: string): string {
  return withProviders(config, (all) =>
    all.flatMap((one) => withKeys(one, (keys) => keys.filter((key) => key.secret === secret))),
  );
}

/** Lets these keys read what they once wrote. They write nothing. */
export function withFormerKeys(config: string, former: LocalKey[]): string {
  const document = read(config);
  for (const { provider, name, secret, resources } of former) {
    const added = { [provider]: { keys: [{ name, secret }] } };
    const lists = (entry: Entry, resource: string): boolean => entry.resources.some((one) => covers(one, resource));
    const unlisted = resources.filter((resource) => !document.resources.some((entry) => lists(entry, resource)));
    for (const { providers } of document.resources) {
      if (!providers.some((one) => toYaml(one) === toYaml(added))) providers.push(added);
    }
    if (unlisted.length > 0) document.resources.push({ resources: unlisted, providers: [{ identity: {} }, added] });
  }
  return toYaml(document);
}
