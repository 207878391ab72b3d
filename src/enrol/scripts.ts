import { NEEDS, portsOf } from "../cluster/checks/preflight.ts";
import { ON_CONTROL_PLANES } from "../cluster/plan/node/certificates.ts";
import { wantedSystemObjects } from "../cluster/steps/cluster.ts";
import { dnsCheck } from "../cluster/steps/node.ts";
import type { Variant } from "../image/image.ts";
import { lines } from "../node/input.ts";
import { requiredSysctls } from "../node/system.ts";
import { type GroupInput, marksOf, settingsStamp, trustStamp } from "../node/template.ts";
import { asset, sha256 } from "../os/files.ts";
import { shellQuote } from "../os/process.ts";
import { nthAddress } from "../spec/addresses.ts";
import type { Role } from "../spec/schema.ts";
import { proxyUrl } from "../spec/status.ts";
import type { Ticket } from "./tokens.ts";

// The scripts in a bundle, and what they are told.

export interface SettingsInput extends GroupInput {
  ticket: Ticket;
  /** For a thin bundle: where the cluster image's layout is served. */
  url: string | undefined;
}

const STEPS = [
  ...["facts", "claim", "files", "layer", "container", "packages", "service", "backends", "script", "render"],
  ...["kubelet-identity", "reconfigure", "turn", "started", "verify", "release", "reset", "members"],
];
const STEPS_OF = {
  worker: ["join", "bootstrap-kubelet"],
  "control-plane": ["serving-certificate", "seed-etcd", "start", "seed"],
};

/** Their paths, which are the same under assets/ and in the bundle. */
export function scriptsFor(role: Role): string[] {
  const steps = [...STEPS, ...STEPS_OF[role]];
  const libraries = steps.flatMap((name) => asset(`steps/${name}.sh`).match(/(?<=^# uses: )\S+$/gm) ?? []);
  return [
    ...[...new Set(["common", ...libraries, ...steps])].map((name) => `steps/${name}.sh`),
    ...["run", "inspect", "install", role, "main"].map((name) => `enrol/${name}.sh`),
  ];
}

/** What the scripts in assets/enrol need to know, as shell variables. */
export function settingsOf(input: SettingsInput): string {
  const { cluster, clusterId, group, keys, ticket, controlPlanes } = input;
  const variant = input.variants[0] as Variant;
  const { network, api, preflight } = cluster.spec;
  const parts = wantedSystemObjects({ ...input, variant });
  const marks = marksOf(cluster);
  const needs = NEEDS[group.role];
  const values = {
    CLUSTER_ID: clusterId,
    CLUSTER_NAME: cluster.metadata.name,
    ROLE: group.role,
    KUBERNETES: variant.kubernetes,
    BUNDLE_ID: ticket.id,
    CREATED: Date.parse(ticket.created),
    EXPIRES: Math.floor(Date.parse(ticket.expires) / 1000),
    SETTINGS: settingsStamp(input),
    TRUST: trustStamp(keys),
    SIGNER: sha256(keys.ca.cert).slice(0, 16),
    API_PORT: api.port,
    API_URL: proxyUrl(input),
    PLANES: controlPlanes.map(({ nodeAddress }) => nodeAddress).join(" "),
    NETWORK_PLUGIN: network.plugin,
    FAMILIES: network.second ? 2 : 1,
    BASE_URL: input.url ?? "",
    NAME_MARK: marks.name,
    ADDRESS_MARK: marks.address,
    SECOND_MARK: marks.second,
    CONNTRACK_MARK: marks.conntrack,
    LEAST_CPUS: needs.cpus,
    LEAST_MEMORY: Math.floor(needs.memory),
    LEAST_DISK: needs.disk,
    IGNORED: preflight.ignore.join(" "),
    PORTS: portsOf(cluster, group.role).join(" "),
    SYSCTLS: Object.keys({ ...requiredSysctls(cluster), ...group.sysctls }).join(" "),
    CERTIFICATES: Object.keys(ON_CONTROL_PLANES).join(" "),
    SERVICE_ADDRESS: parts["kube-proxy"] ? nthAddress(network.services, 1) : "",
    DNS_CHECK: parts["kube-proxy"] && parts.coredns && network.plugin !== "none" ? dnsCheck(cluster).join(" ") : "",
  };
  return lines(...Object.entries(values).map(([name, value]) => `${name}=${shellQuote(String(value))}`));
}
