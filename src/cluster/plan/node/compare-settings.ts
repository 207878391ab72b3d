import { isDeepStrictEqual } from "node:util";
import type { Problem } from "../../../errors.ts";
import type { Facts, Installation } from "../../../host/facts.ts";
import type { NodeConfig } from "../../../node/config.ts";
import { flagsAt, flagValue } from "../../../node/flags.ts";
import { CONFIG, type NodeFile, type NodeInput } from "../../../node/input.ts";
import { ENCRYPTION_FILE } from "../../../node/key-files.ts";
import { chosenKubeletSettings, clusterConfiguration, kubeletFlags } from "../../../node/kubeadm.ts";
import { MANAGER_FILES, managerSettings, NAMES_A_MANAGER } from "../../../node/resource-managers.ts";
import { dig } from "../../../os/data.ts";
import { range } from "../../../spec/addresses.ts";
import type { Cluster, NodeSettings } from "../../../spec/cluster.ts";
import { placeOf, type Settings } from "../../../spec/kubeadm-documents.ts";
import type { SpecAndStatus, Status } from "../../../spec/status.ts";
import { meaning } from "./diff.ts";

// What a change of settings asks of a running node, beyond new files and restarts.

const HUGE_PAGES = `${CONFIG}/huge-pages`;

/** The files that are about to be written or removed. */
export interface FileChanges {
  files: NodeFile[];
  removedFiles: string[];
}

function touches({ files, removedFiles }: FileChanges, path: string): boolean {
  return files.some((file) => file.path === path) || removedFiles.includes(path);
}

function installedManagers({ texts }: Installation, status: Status): Settings {
  const text = texts[`${CONFIG}/kubelet.yaml`];
  if (text === undefined) return managerSettings(status.adopted?.kubeadm.kubelet);
  const [init, , config] = (NAMES_A_MANAGER.test(text) && meaning(text)) || [];
  const written = dig(init, "nodeRegistration", "kubeletExtraArgs") ?? [];
  // Before Kubernetes 1.31 the flags are a map.
  const list = Array.isArray(written) ? written : Object.entries(written).map(([name, value]) => ({ name, value }));
  return managerSettings(config, flagsAt(list));
}

/** Whether the kubelet's checkpoints, and the CPUs and memory that its containers were given, will no longer be valid. */
export function changesManagers(
  input: NodeInput,
  bundle: NodeConfig,
  found: Installation,
  changes: FileChanges,
): boolean {
  const wanted = managerSettings(chosenKubeletSettings(input), kubeletFlags(input));
  const edited = found.edits.find(({ path }) => path === "/var/lib/kubelet/config.yaml");
  const managersOf = (text: string): Settings => managerSettings(meaning(text)?.[0]);
  const hasList = found.files.some(({ path }) => path === MANAGER_FILES);
  return (
    (touches(changes, `${CONFIG}/kubelet.yaml`) &&
      !isDeepStrictEqual(installedManagers(found, input.status), wanted)) ||
    (wanted.memory !== undefined && touches(changes, HUGE_PAGES)) ||
    (hasList ? [MANAGER_FILES] : bundle.managerPaths).some((path) => touches(changes, path)) ||
    (edited?.after !== undefined && !isDeepStrictEqual(managersOf(edited.before), managersOf(edited.after)))
  );
}

/** The largest that fits through VXLAN on a link with this MTU. */
export function podMtu({ spec }: Cluster, link: number): number {
  return link - (range(spec.network.pods).bits === 32 ? 50 : 70);
}

/** A pod keeps the MTU that it started with. */
export function changesMtu(cluster: Cluster, facts: Facts, nodeAddress: string): boolean {
  const { network } = cluster.spec;
  const running = facts.addresses.find(({ device }) => device === "garboard0")?.mtu;
  const uplink = facts.addresses.find(({ address }) => address === nodeAddress)?.mtu;
  const wanted = network.mtu ?? (uplink && podMtu(cluster, uplink));
  return network.plugin === "vxlan" && !!running && !!wanted && running !== wanted;
}

/** The kernel cannot take back huge pages that a pod holds, and the kubelet would kill the pods that no longer fit. */
export function shrinksHugePages({ hugePages }: NodeSettings, live: unknown, changes: FileChanges): boolean {
  const mebibytes = (quantity: unknown): number => {
    const [, number = 0, unit = "M"] = /^(\d+)([MGT])i$/.exec(String(quantity)) ?? [];
    return Number(number) * 1024 ** "MGT".indexOf(unit);
  };
  const shrinks = (size: keyof typeof hugePages): boolean =>
    mebibytes(dig(live, "status", "capacity", `hugepages-${size}`)) > (hugePages[size] ?? 0) * mebibytes(size);
  return touches(changes, HUGE_PAGES) && (shrinks("2Mi") || shrinks("1Gi"));
}

/** Errs towards yes, and needs no bundle: it decides whose pods are listed before a plan is made. */
export function mayNeedDrain(
  { cluster, status }: SpecAndStatus,
  { facts, settings, nodeAddress }: { facts: Facts; settings: NodeSettings; nodeAddress: string },
): boolean {
  const found = facts.installation;
  if (!found) return false;
  const { kubelet, init, join } = cluster.kubeadm;
  const slot = found.role === "worker" ? join : init;
  const wanted = managerSettings(kubelet, flagsAt(slot, "nodeRegistration", "kubeletExtraArgs"));
  return (
    found.markers.includes("dirty/checkpoints") ||
    changesMtu(cluster, facts, nodeAddress) ||
    !isDeepStrictEqual(installedManagers(found, status), wanted) ||
    (wanted.memory !== undefined && Object.keys(settings.hugePages).length > 0) ||
    found.files.some(({ path }) => path === MANAGER_FILES || path === HUGE_PAGES) ||
    dig(settings, "overrides", "kubelet") !== undefined ||
    [...settings.files, ...found.edits].some(({ path }) => path.includes("kubelet"))
  );
}

function installedConfiguration({ texts }: Installation): unknown {
  return meaning(texts[`${CONFIG}/kubeadm.yaml`] ?? "")?.[1];
}

/** kubeadm applies a key algorithm and a lifetime only to the certificates that it makes from then on. */
export function changesCertificates(input: NodeInput, found: Installation, changes: FileChanges): boolean {
  const before = touches(changes, `${CONFIG}/kubeadm.yaml`) ? installedConfiguration(found) : undefined;
  if (!before) return false;
  const shape = (config: unknown): unknown[] => [
    dig(config, "encryptionAlgorithm") ?? (dig(config, "featureGates", "PublicKeysECDSA") ? "ECDSA-P256" : "RSA-2048"),
    dig(config, "certificateValidityPeriod"),
  ];
  return !isDeepStrictEqual(shape(before), shape(clusterConfiguration(input)));
}

/** Changes that would leave the API server without a file that it needs, or without the key of stored Secrets. */
export function harmfulChanges(
  input: NodeInput,
  bundle: NodeConfig,
  found: Installation,
  changes: FileChanges,
): Problem[] {
  const { node, keys, cluster } = input;
  const problems = changes.removedFiles.flatMap((path): Problem[] => {
    const flag = bundle.needed.get(path);
    const hint = "keep it in `files`, or take the flag out as well.";
    return flag ? [{ message: `${node.name}: ${path} would be removed, and ${flag} names it`, hint }] : [];
  });
  const before = touches(changes, `${CONFIG}/kubeadm.yaml`) ? installedConfiguration(found) : undefined;
  if (!before) return problems;
  const name = "encryption-provider-config";
  const named = (config: unknown): unknown =>
    dig(config, "apiServer", "extraArgs", name) ??
    flagValue({ flags: flagsAt(config, "apiServer", "extraArgs") }, name);
  const [was, now] = [named(before), named(clusterConfiguration(input))];
  if (was === undefined || was === now) return problems;
  const at = placeOf(cluster.kubeadm, `cluster.apiServer.extraArgs.${name}`);
  const message = `${node.name}: with another --${name}, the stored Secrets could not be read`;
  const content = bundle.files.find(({ path }) => path === now)?.content.toString();
  if (was === ENCRYPTION_FILE && keys.encryption && content?.includes(keys.encryption) === false) {
    problems.push({ message, hint: `list the provider from ${ENCRYPTION_FILE} in the new file too, after yours.`, at });
  } else if (was !== ENCRYPTION_FILE && (now === undefined || now === ENCRYPTION_FILE)) {
    problems.push({ message, hint: `set it back to ${was}, and change the providers in that file.`, at });
  }
  return problems;
}
