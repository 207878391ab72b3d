import { type Addon, addonBytes } from "../addons/addon.ts";
import { partsOfLayer } from "../cluster/plan/node/compare.ts";
import { ownLabels } from "../cluster/steps/node.ts";
import type { Layer } from "../image/image.ts";
import { kubeconfigFor } from "../kube/kubeconfig.ts";
import { toYaml } from "../kube/yaml.ts";
import { HOOKS } from "../node/config.ts";
import { lines, type NodeFile, SCRIPTS } from "../node/input.ts";
import type { Seed } from "../node/registry.ts";
import { bundleTemplate, marksOf, profilesOf } from "../node/template.ts";
import { asset, sha256 } from "../os/files.ts";
import type { TarEntry } from "../os/tar.ts";
import { trustBundle } from "../pki/keys.ts";
import { masked } from "../spec/secrets.ts";
import { proxyUrl } from "../spec/status.ts";
import { type About, BUNDLE_FORMAT, formatMode } from "./about.ts";
import { seal } from "./damage.ts";
import { type SettingsInput, scriptsFor, settingsOf } from "./scripts.ts";

// docs/bundles.md describes the archive.

export interface ArchiveInput extends SettingsInput {
  token: string;
  seeds: Seed[];
  addons: Addon[];
  /** Leaves comments and empty lines out of its scripts, since user data has little room. */
  isTerse: boolean;
}

export interface Archive {
  about: About;
  entries: TarEntry[];
  /** The files that the machine gets from the cluster, by digest. */
  withheld: Map<string, Buffer>;
}

type Files = Map<string, { content: string | Buffer; mode: number }>;

function layerLine(layer: Layer): string {
  const { name, digest, container, compression } = layer;
  if (container) return `container ${name} ${digest} ${container.reference} ${container.digest}`;
  return `files ${name} ${digest} ${compression} ${partsOfLayer(layer).join() || "-"}`;
}

/** Pure. */
export function makeArchive(input: ArchiveInput): Archive {
  const { cluster, group, keys, ticket, url } = input;
  const small: Files = new Map();
  const add = (name: string, content: string | Buffer, mode = 0o644): void => {
    small.set(name, { content, mode: Math.min(mode, small.get(name)?.mode ?? mode) });
  };
  const withheld = new Map<string, Buffer>();
  const layers = new Map<string, Layer>();
  const paths = new Map<string, string>();
  const marks = Object.values(marksOf(cluster));
  const users = new Set([...group.files.map(({ path }) => path), ...HOOKS.map((hook) => `${SCRIPTS}/${hook}`)]);

  const script = (text: string): string => (input.isTerse ? text.replace(/^( *# (?!uses:).*)?\n/gm, "") : text);
  const kindOf = ({ path, content }: NodeFile, isPrivate: boolean): "plain" | "secret" | "template" => {
    if (users.has(path)) return "plain";
    const hasLogin = isPrivate && /^\/etc\/containerd\/|\/proxy\.env$/.test(path);
    if (hasLogin && group.role === "worker") return "secret";
    return marks.some((mark) => content.includes(mark)) ? "template" : "plain";
  };
  const fileLine = (file: NodeFile): string => {
    const { path, mode, restarts } = file;
    const content = path.startsWith(`${SCRIPTS}/`) && !users.has(path) ? script(String(file.content)) : file.content;
    const isPrivate = (mode & 0o004) === 0;
    const kind = kindOf(file, isPrivate);
    // SHA256SUMS vouches for the files in the bundle, so the start of a digest will do for their names.
    const digest = kind === "secret" ? sha256(content) : sha256(content).slice(0, 12);
    if (kind === "secret") withheld.set(digest, Buffer.from(content));
    else {
      add(`files/${digest}`, content, isPrivate ? 0o600 : 0o644);
      paths.set(path, formatMode(mode));
    }
    return `${digest} ${mode.toString(8)} ${restarts.join() || "-"} ${kind} ${path}`;
  };
  const list = (items: string[]): string => {
    const name = sha256(lines(...items)).slice(0, 12);
    add(`lists/${name}`, lines(...items));
    return name;
  };
  const seeds = group.role === "worker" ? [] : input.seeds;
  const seedLines = seeds.map(
    ({ layer, repository, tag }) =>
      `seed ${layer.name} ${layer.digest} ${layer.container?.digest} ${repository} ${tag ?? ""}`,
  );
  const profiles = profilesOf(input).map((profile) => {
    const bundle = bundleTemplate(input, profile);
    for (const layer of [...bundle.layers, ...seeds.map((seed) => seed.layer)]) layers.set(layer.digest, layer);
    // The base layer brings what unpacks the rest.
    const ordered = bundle.layers.toSorted((a, b) => Number(b.name === "base") - Number(a.name === "base"));
    return [
      ...Object.values(profile),
      list(bundle.files.map(fileLine)),
      list([...ordered.map(layerLine), ...seedLines]),
    ].join(" ");
  });

  const addons = group.role === "worker" ? [] : input.addons;
  const about: About = {
    format: BUNDLE_FORMAT,
    ...ticket,
    cluster: cluster.metadata.name,
    role: group.role,
    kubernetes: input.variants[0]?.kubernetes ?? "",
    architectures: input.variants.map(({ architecture }) => architecture),
    isThin: url !== undefined,
    files: [...paths].sort().map(([path, mode]) => ({ path, mode })),
    layers: [...layers.values()].map(({ name, digest, content }) => ({ name, digest, bytes: content.size })),
    addons: addons.map(({ name }) => name),
  };
  const { ssh: _, hosts: __, ...own } = group;
  const { ssh: ___, groups, ...spec } = cluster.spec;
  const names = groups.map(({ name, role }) => ({ name, role }));
  add("bundle.json", JSON.stringify(about, null, 2));
  add("cluster.yaml", toYaml(masked({ ...cluster, spec: { ...spec, groups: names } })), 0o600);
  add("group.yaml", toYaml(masked(own)), 0o600);
  add("ca.crt", trustBundle(keys));
  add("join.conf", toYaml(kubeconfigFor("join", proxyUrl(input), trustBundle(keys), { token: input.token })), 0o600);
  add("node.json", JSON.stringify(ownLabels(group)));
  add("settings", settingsOf(input), 0o600);
  add("profiles", lines(...profiles));
  for (const addon of addons) add(`addons/${addon.name}.json`, addonBytes(addon), 0o600);
  for (const name of scriptsFor(group.role)) add(name, script(asset(name)));

  return { about, entries: entriesOf(small, url ? [] : [...layers.values()]), withheld };
}

/** bootstrap.sh holds its own digest and pins SHA256SUMS, which pins the rest. */
function entriesOf(small: Files, layers: Layer[]): TarEntry[] {
  const blobs = layers.map(({ digest, content }) => ({ hex: digest.slice("sha256:".length), slice: content }));
  // By name, files that are alike lie together and compress better, and SHA256SUMS can be made again from them.
  const files = [...small].map(([name, file]) => ({ name, ...file })).sort((a, b) => (a.name < b.name ? -1 : 1));
  const sums = lines(
    ...files.map(({ name, content }) => `${sha256(content)}  ${name}`),
    ...blobs.map(({ hex }) => `${hex}  blobs/${hex}`),
  );
  return [
    { name: "bootstrap.sh", content: seal(asset("enrol/bootstrap.sh").replace("@SUMS@", sha256(sums))), mode: 0o755 },
    ...files.filter(({ name }) => name === "bundle.json"),
    { name: "SHA256SUMS", content: sums },
    ...files.filter(({ name }) => name !== "bundle.json"),
    ...blobs.map(({ hex, slice }) => ({ name: `blobs/${hex}`, slice })),
  ];
}
