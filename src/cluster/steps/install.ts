import { buffer } from "node:stream/consumers";
import type { Bundle, HOOKS } from "../../bundle/bundle.ts";
import type { BundleFile, Part } from "../../bundle/input.ts";
import { type Service, UNITS } from "../../bundle/units.ts";
import type { Layer } from "../../image/image.ts";
import { readChunks, sha256 } from "../../os/files.ts";
import { packTar } from "../../os/tar.ts";
import { issue, type KeyPair } from "../../pki/certificates.ts";
import type { ClusterRecord, HostRecord } from "../../state/ledger.ts";
import { partsOfLayer } from "../compare.ts";
import { type ClusterStep, hostStep, scriptStep } from "./runtime.ts";

// Steps that put a bundle on a host.

function partList(parts: Part[]): string {
  return parts.join(",") || "-";
}

export function claim(host: HostRecord, record: ClusterRecord): ClusterStep {
  const args = [record.id, record.cluster.metadata.name, host.name, host.role];
  return scriptStep(host, "claim", "claim the host", { script: "claim", args });
}

export function reset(host: HostRecord, clusterId: string): ClusterStep {
  return scriptStep(host, "reset", "reset the host", { script: "reset", args: [clusterId] });
}

export function writeFiles(host: HostRecord, bundle: Bundle, changed: BundleFile[]): ClusterStep {
  return hostStep(host, "files", "write its files", async (runtime, control) => {
    const list = bundle.files.map(
      ({ content, mode, restarts, path }) => `${sha256(content)} ${mode.toString(8)} ${partList(restarts)} ${path}\n`,
    );
    const entries = changed.map(({ content }) => ({ name: sha256(content), content }));
    // The list goes last, so an archive that is cut short has none.
    const archive = await buffer(await packTar([...entries, { name: "list", content: list.join("") }]));
    await runtime.perform(host, { script: "files", input: [archive] }, control);
  });
}

export function copyLayer(host: HostRecord, layer: Layer): ClusterStep {
  const { name, digest, container, content } = layer;
  const action = container
    ? { script: "container", args: [name, container.reference, container.digest] }
    : { script: "layer", args: [name, digest, layer.compression ?? "gzip", partList(partsOfLayer(layer))] };
  const title = container ? `import ${name.replace(/-image$/, "")}` : `copy ${name}`;
  const step = hostStep(host, `copy/${name}`, title, async (runtime, control) => {
    await runtime.perform(host, { ...action, input: readChunks(content), size: content.size }, control);
  });
  return { ...step, pool: "copy" };
}

export function startService(host: HostRecord, part: Service): ClusterStep {
  const titles: Partial<Record<Service, string>> = {
    system: "apply host settings",
    proxy: "start the API proxy",
    watcher: "start the route watcher",
  };
  return scriptStep(host, part, titles[part] ?? `start ${part}`, { script: "service", args: [part, UNITS[part]] });
}

export function updateBackends(host: HostRecord): ClusterStep {
  return scriptStep(host, "backends", "update the API proxy's servers", { script: "backends" });
}

/** It lasts as long as the CA: nothing on the node could renew it, and it opens no door. */
export function issueServingCertificate(host: HostRecord, ca: KeyPair): ClusterStep {
  return hostStep(host, "serving-certificate", "issue the kubelet's certificate", async (runtime, control) => {
    const names = [host.name, host.nodeAddress];
    const { cert, key } = await issue(ca, { commonName: host.name, usage: "server", names, lifetime: Infinity });
    await runtime.perform(host, { script: "serving-certificate", input: [Buffer.from(cert + key)] }, control);
  });
}

export function runHook(host: HostRecord, hook: (typeof HOOKS)[number], clusterName: string): ClusterStep {
  const args = [hook, clusterName, host.name, host.nodeAddress, host.role];
  return { ...scriptStep(host, hook, `run scripts.${hook}`, { script: "script", args }), deadline: 15 * 60_000 };
}
