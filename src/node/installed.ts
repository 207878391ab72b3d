import { isDeepStrictEqual } from "node:util";
import { parseAllDocuments } from "yaml";
import type { Facts, Installation } from "../host/facts.ts";
import { dig } from "../os/data.ts";
import { range } from "../spec/addresses.ts";
import type { Cluster, NodeSettings } from "../spec/cluster.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { hasDefault } from "../spec/new-defaults.ts";
import type { Role } from "../spec/schema.ts";
import type { SpecAndStatus, Status } from "../spec/status.ts";
import { VXLAN_OVERHEAD, WIREGUARD_EXTRA } from "../spec/tunnels.ts";
import { RESERVATIONS } from "./defaults.ts";
import { flagsAt } from "./flags.ts";
import { CONFIG } from "./input.ts";
import { nodeSlot } from "./kubeadm.ts";
import { MANAGER_FILES, managerSettings, NAMES_A_MANAGER } from "./resource-managers.ts";

// Reads the settings that a node runs with back from its facts.

export const KUBEADM_DOCUMENTS = `${CONFIG}/kubeadm.yaml`;
export const KUBELET_DOCUMENTS = `${CONFIG}/kubelet.yaml`;
export const HUGE_PAGES = `${CONFIG}/huge-pages`;

/** What YAML says, since other tools may write kubeadm's files anew. Undefined if it cannot be read. */
export function meaning(yaml: string): unknown[] | undefined {
  const documents = [...parseAllDocuments(yaml, { logLevel: "error" })];
  try {
    return documents.some(({ errors }) => errors.length > 0) ? undefined : documents.map((document) => document.toJS());
  } catch {
    return undefined;
  }
}

export function installedClusterConfiguration({ texts }: Installation): unknown {
  return meaning(texts[KUBEADM_DOCUMENTS] ?? "")?.[1];
}

export function installedManagers({ texts }: Installation, status: Status): Settings {
  const text = texts[KUBELET_DOCUMENTS];
  if (text === undefined) return managerSettings(status.adopted?.kubeadm.kubelet);
  const [init, , config] = (NAMES_A_MANAGER.test(text) && meaning(text)) || [];
  const written = dig(init, "nodeRegistration", "kubeletExtraArgs") ?? [];
  // Before Kubernetes 1.31 the flags are a map.
  const list = Array.isArray(written) ? written : Object.entries(written).map(([name, value]) => ({ name, value }));
  return managerSettings(config, flagsAt(list));
}

function vxlanMtu({ spec }: Cluster, link: number): number {
  return link - VXLAN_OVERHEAD[range(spec.network.pods).bits === 32 ? 4 : 6];
}

/** The largest that fits through the tunnel on a link with this MTU. */
export function podMtu(cluster: Cluster, link: number): number {
  return vxlanMtu(cluster, link) - (cluster.spec.network.encryption === "wireguard" ? WIREGUARD_EXTRA : 0);
}

/** A sandboxed pod keeps the MTU that it started with. Encryption's few bytes are worth no drain. */
export function changesMtu(cluster: Cluster, facts: Facts, nodeAddress: string): boolean {
  const { network } = cluster.spec;
  const running = facts.addresses.find(({ device }) => device === "garboard0")?.mtu;
  const uplink = facts.addresses.find(({ address }) => address === nodeAddress)?.mtu;
  const wanted = network.mtu ?? (uplink && vxlanMtu(cluster, uplink));
  return network.plugin === "vxlan" && !!running && !!wanted && running !== wanted;
}

/** Decides whose pods are listed before a plan is made, and so before the node's config is known. It errs towards yes. */
export function mayNeedDrain(
  { cluster, status }: SpecAndStatus,
  { facts, settings, nodeAddress }: { facts: Facts; settings: NodeSettings; nodeAddress: string },
): boolean {
  const found = facts.installation;
  if (!found) return false;
  const { kubelet, [nodeSlot({ role: found.role as Role })]: slot } = cluster.kubeadm;
  const wanted = managerSettings(kubelet, flagsAt(slot, "nodeRegistration", "kubeletExtraArgs"));
  return (
    found.markers.includes("dirty/checkpoints") ||
    changesMtu(cluster, facts, nodeAddress) ||
    (hasDefault({ cluster, status }, "reservations") && !found.files.some(({ path }) => path === RESERVATIONS)) ||
    !isDeepStrictEqual(installedManagers(found, status), wanted) ||
    (wanted.memory !== undefined && Object.keys(settings.hugePages).length > 0) ||
    found.files.some(({ path }) => path === MANAGER_FILES || path === HUGE_PAGES) ||
    (settings.kubelet ?? settings.overrides?.kubelet) !== undefined ||
    [...settings.files, ...found.edits].some(({ path }) => path.includes("kubelet"))
  );
}
