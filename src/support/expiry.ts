import type { SeenHost } from "../cluster/observe/world.ts";
import type { Problem } from "../errors.ts";
import type { Facts } from "../host/facts.ts";
import { formatList } from "../os/format.ts";
import { DAY, inspect } from "../pki/certificates.ts";
import { AUTHORITIES, type ClusterKeys } from "../pki/keys.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";
import type { Evidence } from "./evidence.ts";

export interface CertificateExpiry {
  name: string;
  /** Undefined for one that is in the state. */
  host: string | undefined;
  /** ISO 8601. */
  expires: string;
}

/** Soonest first. */
export function expiries(keys: ClusterKeys, hosts: Pick<SeenHost, "name" | "facts">[]): CertificateExpiry[] {
  const { others, stage } = keys.rotation ?? {};
  const authorities = AUTHORITIES.flatMap(({ key, name }) => [
    { name, host: undefined, pem: keys[key].cert },
    { name: `${stage === "reissue" ? "old" : "new"}-${name}`, host: undefined, pem: others?.[key].cert },
  ]);
  const leaves = hosts.flatMap(({ name: host, facts }) =>
    Object.entries(facts.installation?.certificates ?? {}).map(([name, pem]) => ({ name, host, pem })),
  );
  return [...authorities, { name: "registry", host: undefined, pem: keys.registry?.server.cert }, ...leaves]
    .flatMap(({ pem, ...about }) => {
      const expires = inspect(pem)?.expires.toISOString();
      return expires ? [{ ...about, expires }] : [];
    })
    .sort((a, b) => a.expires.localeCompare(b.expires));
}

/** Leaves out hosts that did not answer, and those that are no longer this cluster's. */
export function ownExpiries(
  { id }: ClusterRecord,
  keys: ClusterKeys,
  seen: { host: HostRecord; facts?: Facts | undefined }[],
): CertificateExpiry[] {
  const ours = seen.flatMap(({ host: { name }, facts }) =>
    facts?.installation?.clusterId === id ? [{ name, facts }] : [],
  );
  return expiries(keys, ours);
}

const WARNING_DAYS = 30;

/** A certificate cannot be renewed beyond its CA's expiry, and rotating the CA renews it too. */
function remedyFor({ name }: CertificateExpiry, cluster: string, isCaDue: boolean): string {
  if (name === "registry") return "run `garboard apply`.";
  if (name === "external-etcd/client") return "replace it where the cluster file names it, and run `garboard apply`.";
  return `run \`garboard certs ${isCaDue ? "rotate-ca" : "renew"} ${cluster}\`.`;
}

/** The certificates that have expired or soon will, grouped into one problem for each remedy. */
export function* expiryProblems({ record, certificates, now }: Evidence): Generator<Problem & { level?: "warning" }> {
  const cluster = record.cluster.metadata.name;
  const due = certificates.filter(({ expires }) => Date.parse(expires) < now + WARNING_DAYS * DAY);
  for (const isPast of [true, false]) {
    const group = due.filter(({ expires }) => Date.parse(expires) < now === isPast);
    const isCaDue = group.some(({ name, host }) => host === undefined && name.endsWith("ca"));
    const hintOf = (one: CertificateExpiry): string => remedyFor(one, cluster, isCaDue);
    for (const hint of new Set(group.map(hintOf))) {
      const names = group
        .filter((one) => hintOf(one) === hint)
        .map(({ name, host }) => (host ? `${name} on ${host}` : name));
      const what = isPast ? "have expired" : `expire within ${WARNING_DAYS} days`;
      yield { level: isPast ? undefined : "warning", message: `certificates ${what}: ${formatList(names)}`, hint };
    }
  }
}
