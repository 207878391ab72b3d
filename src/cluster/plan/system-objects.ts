import { readyNames } from "../../kube/objects.ts";
import { CONFIG } from "../../node/input.ts";
import { meaning } from "../../node/installed.ts";
import { type ClusterInput, clusterConfiguration, kubeProxyConfiguration } from "../../node/kubeadm.ts";
import { dig, isRecord } from "../../os/data.ts";
import { sameCertificates } from "../../pki/certificates.ts";
import { type ClusterKeys, trustBundle } from "../../pki/keys.ts";
import { rangesOf } from "../../spec/cluster.ts";
import { mergeSettings } from "../../spec/kubeadm-documents.ts";
import { releaseOf } from "../../spec/releases.ts";
import { runsApiServer } from "../../spec/roles.ts";
import { plainVersion } from "../../spec/versions.ts";
import type { ApiFacts, SeenHost, SystemObject } from "../observe/world.ts";
import { isNodeStep } from "../steps/names.ts";
import { rollKubeProxy } from "../steps/pods.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { coreDnsTags } from "../system-objects/coredns-tags.ts";
import type { ProxySettings } from "../system-objects/kube-proxy.ts";
import type { SystemAddon } from "../system-objects/kubeadm.ts";
import {
  awaitCoreDns,
  installSystemObject,
  prepareCoreDns,
  REMOVALS,
  removeSystemAddon,
  TITLES,
} from "../system-objects/steps.ts";
import type { NodePlan } from "./node/context.ts";

/** Whether cluster-info gives joining nodes the cluster's current CAs. */
export function publishesCurrentCas(api: ApiFacts | undefined, keys: ClusterKeys): boolean {
  return sameCertificates(api?.joiningTrust ?? "", trustBundle(keys));
}

/**
 * kubeadm's documents on each running control plane. One that is unchanged since adoption has those it was found with.
 */
function installedDocuments(
  { status }: ClusterInput,
  controlPlanes: NodePlan[],
): Record<"config" | "proxy", unknown>[] {
  return controlPlanes
    .filter(({ isJoining }) => !isJoining)
    .flatMap(({ node }) => {
      const [, config, , proxy] = meaning(node.facts.installation?.texts[`${CONFIG}/kubeadm.yaml`] ?? "") ?? [];
      if (config) return { config, proxy };
      return status.adopted ? { config: status.adopted.kubeadm.cluster, proxy: undefined } : [];
    });
}

function proxySettings(input: ClusterInput, controlPlanes: NodePlan[]): ProxySettings {
  const installed = installedDocuments(input, controlPlanes).map(({ proxy }) => proxy);
  return {
    wanted: kubeProxyConfiguration(input),
    former: mergeSettings(...installed.filter(isRecord)),
    chosen: mergeSettings(input.variant.kubeadm.kubeProxy, input.cluster.kubeadm.kubeProxy),
  };
}

/**
 * The add-ons that the cluster file turns off in this change. Objects of their names that appear later are unmanaged.
 */
function turnedOff(input: ClusterInput, controlPlanes: NodePlan[], api: ApiFacts | undefined): SystemAddon[] {
  const config = clusterConfiguration(input);
  return (["kube-proxy", "coredns"] as const).filter((name) => {
    const key = name === "coredns" ? "dns" : "proxy";
    if (!api || !dig(config, key, "disabled")) return false;
    const installed = installedDocuments(input, controlPlanes);
    // Before Kubernetes 1.31 the documents cannot say so, and only the add-on's stamp tells that it was on.
    if (releaseOf(input.variant.kubernetes).kubeadmApi === "v1beta3") return api.systemObjects[name] !== undefined;
    const isUpgraded = installed.some((one) => String(dig(one.config, "apiVersion")).endsWith("v1beta3"));
    if (isUpgraded && api.systemObjects[name] === undefined) return false;
    return installed.length > 0 && installed.every((one) => !dig(one.config, key, "disabled"));
  });
}

function describeUpdate(name: SystemObject, input: ClusterInput, api: ApiFacts): string {
  const { running = "", wanted = "" } = name === "coredns" ? coreDnsTags(input, api) : {};
  const [from, to] = [plainVersion(running), plainVersion(wanted)];
  return from && to && from !== to ? `CoreDNS ${from} to ${to}` : `update ${name}`;
}

/** The steps that bring the system objects up to date. `wanted` comes from `wantedSystemObjects`. */
export function planSystemObjects(
  input: ClusterInput,
  wanted: Record<SystemObject, string | undefined>,
  nodes: NodePlan[],
  api: ApiFacts | undefined,
  isNew: boolean,
): { steps: ClusterStep[]; reasons: string[] } {
  const { cluster, status, keys, variant } = input;
  // Running control planes come first: a joining one may not be up yet.
  const controlPlanes = nodes
    .filter(({ node }) => runsApiServer(node))
    .sort((a, b) => Number(a.isJoining) - Number(b.isJoining));
  const hosts = controlPlanes.map(({ node }) => node);
  const due = (Object.keys(wanted) as SystemObject[]).filter(
    (name) =>
      wanted[name] !== undefined &&
      (api?.systemObjects[name] !== wanted[name] || (name === "joining" && !publishesCurrentCas(api, keys))),
  );
  const proxy = due.includes("kube-proxy") ? proxySettings(input, controlPlanes) : undefined;
  const steps = due.map((name) =>
    installSystemObject(name, { cluster, status, digest: wanted[name], hosts, isPrepared: isNew, proxy }),
  );
  const removed = turnedOff(input, controlPlanes, api);
  steps.push(...removed.map((name) => removeSystemAddon(name, { cluster, status, hosts })));
  if (isNew && due.includes("coredns")) steps.push(prepareCoreDns({ cluster, status, hosts }));
  if (due.includes("kube-proxy") && api?.systemObjects["kube-proxy"]) {
    const ready = readyNames(api.nodes);
    const works = ({ name, facts }: SeenHost): boolean =>
      ready.has(name) && ["kubelet", "containerd"].every((unit) => facts.activeUnits.includes(unit));
    steps.push(
      rollKubeProxy(nodes.filter(({ node, isJoining }) => !isJoining && works(node)).map(({ node }) => node.name)),
    );
  }
  const awaitsDns = nodes.some(({ steps }) => steps.some((step) => isNodeStep(step, "dns")));
  if (awaitsDns)
    steps.push(awaitCoreDns(due.includes("coredns") ? (api?.systemObjects.coredns ? "updated" : "new") : undefined));

  const { network } = cluster.spec;
  const reasons = isNew
    ? [
        `Kubernetes ${variant.kubernetes}; pods in ${rangesOf(cluster, "pods").join(" and ")}, Services in ${rangesOf(cluster, "services").join(" and ")}`,
        network.plugin === "vxlan"
          ? "built-in VXLAN pod network, which enforces NetworkPolicy"
          : "no built-in pod network: nodes stay NotReady until another is installed",
      ]
    : api
      ? due.map((name) => (api.systemObjects[name] ? describeUpdate(name, input, api) : TITLES[name]))
      : ["no API server answers: wait for one, then check the cluster's objects"];
  return {
    steps,
    reasons: [...(due.length > 0 ? reasons : []), ...removed.map((name) => REMOVALS[name])],
  };
}
