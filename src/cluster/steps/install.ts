import { buffer } from "node:stream/consumers";
import type { Action } from "../../host/actions.ts";
import type { InstalledFile } from "../../host/facts.ts";
import type { Layer } from "../../image/image.ts";
import { containerd } from "../../node/components/containerd.ts";
import { SERVICES, type Service } from "../../node/components/index.ts";
import type { HOOKS } from "../../node/config.ts";
import type { NodeFile, RestartTarget } from "../../node/input.ts";
import type { NodeLayer } from "../../node/layers.ts";
import { sha256 } from "../../os/files.ts";
import { packTar } from "../../os/tar.ts";
import { DAY, issue, type KeyPair } from "../../pki/certificates.ts";
import { runsStaticPods } from "../../spec/roles.ts";
import { proxyUrl, type SpecAndStatus } from "../../spec/status.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { delivery } from "./relay.ts";
import { type ClusterStep, hostStep, scriptStep } from "./runtime.ts";

// Steps that put a node's config on its host.

export interface FileChanges {
  /** Every file that the node should have, as the host is to record it. */
  readonly list: readonly Pick<InstalledFile, "path" | "restarts" | "installed" | "installedMode">[];
  readonly written: readonly NodeFile[];
  readonly removed: readonly string[];
}

/** As `dirty` in assets/steps/common.sh takes them. */
function targetList(targets: Iterable<string>): string {
  return [...targets].join(",") || "-";
}

export function claim(host: HostRecord, record: ClusterRecord): ClusterStep {
  const args = [record.id, record.cluster.metadata.name, host.name, host.role];
  return scriptStep(host, "claim", "claim the host", { script: "claim", args });
}

export function reset(host: HostRecord, clusterId: string, { deleteVolumes = false } = {}): ClusterStep {
  // The script stops containerd itself, after the pods.
  const units = SERVICES.filter((service) => service !== containerd).map(({ unit }) => unit);
  const args = [clusterId, ...(deleteVolumes ? ["--delete-volumes"] : []), ...units.reverse()];
  const step = scriptStep(host, "reset", "reset the host", { script: "reset", args });
  return deleteVolumes ? { ...step, deadline: 60 * 60_000 } : step;
}

/** For a host whose removal had begun, and that is to join again. */
export function resetToRejoin(host: HostRecord, clusterId: string): ClusterStep {
  const step = reset(host, clusterId);
  const run: ClusterStep["run"] = async (runtime, control) => {
    await step.run(runtime, control);
    await runtime.state.updateHost(host.name, { leaving: undefined });
  };
  return { ...step, run };
}

/** The host then knows of these restarts, so that an interruption cannot lose them. */
export function markRestarts(host: HostRecord, targets: Iterable<RestartTarget>): ClusterStep {
  return scriptStep(host, "restarts", "note what must restart", { script: "restarts", args: [targetList(targets)] });
}

export function writeFiles(host: HostRecord, { list, written }: FileChanges): ClusterStep {
  return hostStep(host, "files", "write its files", async (runtime, control) => {
    const lines = list.map(
      (f) => `${f.installed} ${f.installedMode.toString(8)} ${targetList(f.restarts)} ${f.path}\n`,
    );
    const entries = written.map(({ content }) => ({ name: sha256(content), content }));
    // The list goes last, so an archive that is cut short has none.
    const archive = await buffer(await packTar([...entries, { name: "list", content: lines.join("") }]));
    await runtime.perform(host, { script: "files", input: [archive] }, control);
  });
}

/** A layer that is no part of the node's config, such as a tool for an adopted node, restarts nothing. */
type Copy = Layer & Partial<NodeLayer>;

function layerAction(layer: Copy, mode: "stage" | "install" | "both"): Action {
  return {
    script: "layer",
    args: [layer.name, layer.digest, layer.compression ?? "gzip", targetList(layer.restarts ?? []), mode],
  };
}

/** A layer of files that is only staged changes nothing until it is installed. */
export function copyLayer(host: HostRecord, layer: Copy, mode: "stage" | "both" = "both"): ClusterStep {
  const { name, container } = layer;
  const action = container
    ? { script: "container", args: [name, container.reference, container.digest, mode] }
    : layerAction(layer, mode);
  const title = container
    ? `import ${name.endsWith("-image") ? name.replace(/-image$/, "") : container.reference}`
    : `copy ${name}`;
  // Workers must wait for the control planes anyway, so those get the bandwidth first.
  return delivery({ host, layer, action }, `copy/${name}`, title, runsStaticPods(host) ? 0 : 1);
}

export function installLayer(host: HostRecord, layer: Copy): ClusterStep {
  return scriptStep(host, `install/${layer.name}`, `install ${layer.name}`, layerAction(layer, "install"));
}

export function startService(host: HostRecord, { name, title, unit, writes = [] }: Service): ClusterStep {
  return scriptStep(host, name, title, { script: "service", args: [name, unit, ...writes] });
}

export function releaseVirtualIp(host: HostRecord): ClusterStep {
  return scriptStep(host, "release-virtual-ip", "give up the virtual IP", { script: "release-virtual-ip" });
}

export function updateBackends(host: HostRecord): ClusterStep {
  return scriptStep(host, "backends", "update the API proxy's servers", { script: "backends" });
}

/** It lasts as long as the CA: nothing on the node could renew it, and no server accepts it as a login. */
export function issueServingCertificate(host: HostRecord, ca: KeyPair): ClusterStep {
  return hostStep(host, "serving-certificate", "issue the kubelet's certificate", async (runtime, control) => {
    const names = [host.name, host.nodeAddress];
    const { cert, key } = await issue(ca, { commonName: host.name, usage: "server", names, lifetime: Infinity });
    await runtime.perform(host, { script: "serving-certificate", input: [Buffer.from(cert + key)] }, control);
  });
}

/** With a `ca`, the kubelet also gets a new client certificate. */
export function setKubeletIdentity(host: HostRecord, record: SpecAndStatus, ca: KeyPair | undefined): ClusterStep {
  return hostStep(host, "kubelet-identity", "write the kubelet's kubeconfig", async (runtime, control) => {
    const subject = { commonName: `system:node:${host.name}`, organization: "system:nodes" };
    const pair = ca && (await issue(ca, { ...subject, usage: "client", lifetime: 365 * DAY }));
    const pem = Buffer.from(pair ? pair.cert + pair.key : "");
    const args = [proxyUrl(record), String(pem.length)];
    await runtime.perform(host, { script: "kubelet-identity", args, input: [pem] }, control);
  });
}

export function runHook(host: HostRecord, hook: (typeof HOOKS)[number], clusterName: string): ClusterStep {
  const args = [hook, clusterName, host.name, host.nodeAddress, host.role];
  return { ...scriptStep(host, hook, `run scripts.${hook}`, { script: "script", args }), deadline: 15 * 60_000 };
}
