import type { Change } from "../../engine/change.ts";
import { readyNames } from "../../kube/objects.ts";
import { CONFIG } from "../../node/input.ts";
import { type ClusterInput, clusterConfiguration, kubeProxyConfiguration } from "../../node/kubeadm.ts";
import { dig, isRecord } from "../../os/data.ts";
import { sameCertificates } from "../../pki/certificates.ts";
import { type ClusterKeys, trustBundle } from "../../pki/keys.ts";
import { rangesOf } from "../../spec/cluster.ts";
import { mergeSettings } from "../../spec/kubeadm-documents.ts";
import { releaseOf } from "../../spec/releases.ts";
import type { ApiFacts, SeenHost, SystemObject } from "../observe/world.ts";
import {
  awaitCoreDns,
  installPart,
  prepareCoreDns,
  REMOVALS,
  removePart,
  type SystemAddon,
  TITLES,
} from "../steps/cluster.ts";
import { rollKubeProxy } from "../steps/pods.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { ProxySettings } from "../steps/system-addons.ts";
import type { NodePlan } from "./node/context.ts";
import { meaning } from "./node/diff.ts";

export function tellsJoinersRight(api: ApiFacts | undefined, keys: ClusterKeys): boolean {
  return sameCertificates(api?.joiningTrust ?? "", trustBundle(keys));
}

/** kubeadm's documents as each running control plane has them. One that is as it was adopted has those it was found with. */
function installedDocuments({ status }: ClusterInput, planes: NodePlan[]): Record<"config" | "proxy", unknown>[] {
  return planes
    .filter(({ isJoining }) => !isJoining)
    .flatMap(({ node }) => {
      const [, config, , proxy] = meaning(node.facts.installation?.texts[`${CONFIG}/kubeadm.yaml`] ?? "") ?? [];
      if (config) return { config, proxy };
      return status.adopted ? { config: status.adopted.kubeadm.cluster, proxy: undefined } : [];
    });
}

function proxySettings(input: ClusterInput, planes: NodePlan[]): ProxySettings {
  const installed = installedDocuments(input, planes).map(({ proxy }) => proxy);
  return {
    wanted: kubeProxyConfiguration(input),
    former: mergeSettings(...installed.filter(isRecord)),
    chosen: mergeSettings(input.variant.kubeadm.kubeProxy, input.cluster.kubeadm.kubeProxy),
  };
}

/** Only when the file turns one off: objects of these names that come later are somebody else's. */
function turnedOff(input: ClusterInput, planes: NodePlan[], api: ApiFacts | undefined): SystemAddon[] {
  const config = clusterConfiguration(input);
  return (["kube-proxy", "coredns"] as const).filter((part) => {
    const key = part === "coredns" ? "dns" : "proxy";
    if (!api || !dig(config, key, "disabled")) return false;
    const installed = installedDocuments(input, planes);
    // Before Kubernetes 1.31 the documents cannot say so, and only the add-on's stamp tells that it was on.
    if (releaseOf(input.variant.kubernetes).kubeadmApi === "v1beta3") return api.systemObjects[part] !== undefined;
    const isUpgraded = installed.some((one) => String(dig(one.config, "apiVersion")).endsWith("v1beta3"));
    if (isUpgraded && api.systemObjects[part] === undefined) return false;
    return installed.length > 0 && installed.every((one) => !dig(one.config, key, "disabled"));
  });
}

/** The steps for the objects that garboard keeps in the cluster. `wanted` comes from `wantedSystemObjects`. */
export function planSystemObjects(
  input: ClusterInput,
  wanted: Record<SystemObject, string | undefined>,
  nodes: NodePlan[],
  api: ApiFacts | undefined,
  isNew: boolean,
): { steps: ClusterStep[]; reasons: string[] } & Pick<Change, "action"> {
  const { cluster, status, keys, variant } = input;
  // Those that run already come first: a new one may not be up yet.
  const planes = nodes
    .filter(({ node }) => node.role === "control-plane")
    .sort((a, b) => Number(a.isJoining) - Number(b.isJoining));
  const hosts = planes.map(({ node }) => node);
  const due = (Object.keys(wanted) as SystemObject[]).filter(
    (part) =>
      wanted[part] !== undefined &&
      (api?.systemObjects[part] !== wanted[part] || (part === "joining" && !tellsJoinersRight(api, keys))),
  );
  const proxy = due.includes("kube-proxy") ? proxySettings(input, planes) : undefined;
  const steps = due.map((part) =>
    installPart(part, { cluster, status, digest: wanted[part], hosts, isPrepared: isNew, proxy }),
  );
  const removed = turnedOff(input, planes, api);
  steps.push(...removed.map((part) => removePart(part, { cluster, status, digest: undefined, hosts })));
  if (isNew && due.includes("coredns")) steps.push(prepareCoreDns({ cluster, status, digest: undefined, hosts }));
  if (due.includes("kube-proxy") && api?.systemObjects["kube-proxy"]) {
    const ready = readyNames(api.nodes);
    const works = ({ name, facts }: SeenHost): boolean =>
      ready.has(name) && ["kubelet", "containerd"].every((unit) => facts.activeUnits.includes(unit));
    steps.push(
      rollKubeProxy(nodes.filter(({ node, isJoining }) => !isJoining && works(node)).map(({ node }) => node.name)),
    );
  }
  const awaitsDns = nodes.some(({ node, steps }) => steps.some(({ id }) => id === `${node.name}/dns`));
  if (awaitsDns)
    steps.push(awaitCoreDns(due.includes("coredns") ? (api?.systemObjects.coredns ? "updated" : "new") : undefined));

  const { network } = cluster.spec;
  const reasons = isNew
    ? [
        `Kubernetes ${variant.kubernetes}; pods in ${rangesOf(cluster, "pods").join(" and ")}, Services in ${rangesOf(cluster, "services").join(" and ")}`,
        network.plugin === "vxlan"
          ? "built-in VXLAN pod network, which does not enforce NetworkPolicy"
          : "no built-in pod network: nodes stay NotReady until another is installed",
      ]
    : api
      ? due.map((part) => (api.systemObjects[part] ? `update ${part}` : TITLES[part]))
      : ["no API server answers: wait for one, then check the cluster's objects"];
  return {
    steps,
    action: isNew ? "add" : "change",
    reasons: [...(due.length > 0 ? reasons : []), ...removed.map((part) => REMOVALS[part])],
  };
}
