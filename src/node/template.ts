import type { Variant } from "../image/image.ts";
import { sha256 } from "../os/files.ts";
import { type ClusterKeys, trustBundle } from "../pki/keys.ts";
import { range } from "../spec/addresses.ts";
import type { Cluster, Group } from "../spec/cluster.ts";
import { makeNodeConfig, type NodeConfig } from "./config.ts";
import type { HostProfile, NodeInput } from "./input.ts";
import { conntrackMax } from "./system.ts";

// A bundle for a machine that nobody has seen: one for each kind of machine, with marks where its own facts go.

export type GroupInput = Omit<NodeInput, "node" | "settings" | "profile" | "variant"> & {
  group: Group;
  variants: Variant[];
};

const CPUS = 987_654_321;

/** The addresses are from reserved ranges, and are shaped like real ones so that they get brackets where those would. */
export function marksOf({ spec }: Cluster): Record<"name" | "address" | "second" | "conntrack", string> {
  const addresses = ["240.97.114.101", "100::6761:7262"];
  const [address = "", second = ""] = range(spec.network.services).bits === 32 ? addresses : addresses.reverse();
  // YAML puts quotes around this, as it would have to around a name such as 1001.
  return { name: "@NODE_NAME@", address, second, conntrack: String(conntrackMax(CPUS)) };
}

export interface Profile {
  architecture: string;
  packages: "deb" | "rpm";
  container: 0 | 1;
  canRaiseLimits: 0 | 1;
  cgroup: 1 | 2;
  resolver: "own" | "upstream" | "none";
  networkManager: 0 | 1;
  hasSecondAddress: 0 | 1;
}

/** In the order in which assets/enrol/inspect.sh puts a machine's words together. */
export function profilesOf({ cluster, variants }: GroupInput): Profile[] {
  const choices: { [Key in keyof Profile]: Profile[Key][] } = {
    architecture: variants.map(({ architecture }) => architecture),
    packages: ["deb", "rpm"],
    container: [0, 1],
    canRaiseLimits: [0, 1],
    cgroup: [1, 2],
    resolver: ["own", "upstream", "none"],
    networkManager: [0, 1],
    hasSecondAddress: cluster.spec.network.second ? [0, 1] : [0],
  };
  return Object.entries(choices).reduce<object[]>(
    (all, [key, values]) => all.flatMap((profile) => values.map((value) => ({ ...profile, [key]: value }))),
    [{}],
  ) as Profile[];
}

export function bundleTemplate({ group, variants, ...shared }: GroupInput, profile: Profile): NodeConfig {
  const marks = marksOf(shared.cluster);
  const secondAddress = profile.hasSecondAddress ? marks.second : undefined;
  const node = { name: marks.name, role: group.role, nodeAddress: marks.address, secondAddress };
  const host: HostProfile = {
    os: { id: profile.packages === "deb" ? "debian" : "rhel", like: [], version: "", name: "" },
    container: profile.container === 1,
    canRaiseLimits: profile.canRaiseLimits === 1,
    cgroup: { version: profile.cgroup },
    nameservers: profile.resolver === "own" ? [marks.address] : [],
    upstreamNameservers: profile.resolver === "upstream" ? [marks.address] : [],
    networkManager: profile.networkManager === 1,
    cpus: CPUS,
    addresses: [],
  };
  const variant = variants.find(({ architecture }) => architecture === profile.architecture) as Variant;
  const controlPlanes = group.role === "worker" ? shared.controlPlanes : [...shared.controlPlanes, node];
  return makeNodeConfig({
    ...shared,
    variant,
    node,
    settings: group,
    profile: host,
    controlPlanes,
    enrolledIn: group.name,
  });
}

/** Changes when a group's machines need a new bundle. They learn of control planes, and get their labels, without one. */
export function settingsStamp(input: GroupInput): string {
  const [first] = profilesOf(input);
  const bundles = input.variants.map(({ architecture }) =>
    bundleTemplate({ ...input, controlPlanes: [], usesHelm: false }, { ...(first as Profile), architecture }),
  );
  const parts = bundles.flatMap(({ files, layers }) => [
    ...files
      .filter(({ path }) => !path.endsWith("/registration.env"))
      .map(({ path, mode, content }) => [path, mode, sha256(content)]),
    ...layers.map(({ digest }) => digest),
  ]);
  return sha256(JSON.stringify(parts)).slice(0, 16);
}

/** Changes with each stage of a rotation that a node must follow. */
export function trustStamp(keys: ClusterKeys): string {
  return sha256(trustBundle(keys)).slice(0, 16);
}
