import { isDeepStrictEqual } from "node:util";
import { parseDocument } from "yaml";
import type { Bundle } from "../bundle/bundle.ts";
import { type BundleFile, type BundleInput, CONFIG, type Part } from "../bundle/input.ts";
import { clusterConfiguration } from "../bundle/kubeadm.ts";
import { type Service, UNITS } from "../bundle/units.ts";
import type { Facts } from "../host/facts.ts";
import type { Layer } from "../image/image.ts";
import { sha256 } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { inspect } from "../pki/certificates.ts";
import { canonical } from "../spec/addresses.ts";
import { dig } from "../spec/yaml.ts";

/** How a host differs from its bundle. */
export interface Difference {
  /** Files to send. */
  files: BundleFile[];
  /** Whether files are to be written or removed at all. */
  filesDiffer: boolean;
  layers: Layer[];
  /** What must start or restart. */
  parts: Set<Part>;
  /** The parts that are not running at all, so that starting them disturbs nothing. */
  stopped: Set<Part>;
  servingCertificate: boolean;
  apiCertificate: boolean;
  reasons: string[];
}

/** The running programs that come from each layer of files. */
export function partsOfLayer({ name }: Layer): Part[] {
  if (name === "base") return ["proxy"];
  return name === "containerd" || name === "kubelet" ? [name] : [];
}

const DESCRIPTIONS: Record<string, string> = {
  [`${CONFIG}/kubeadm.yaml`]: "control-plane settings",
  [`${CONFIG}/kubelet.yaml`]: "kubelet settings",
  [`${CONFIG}/registration.env`]: "the taints it registers with",
};

export function compare(input: BundleInput, bundle: Bundle, facts: Facts): Difference {
  const difference: Difference = {
    files: [],
    filesDiffer: false,
    layers: [],
    parts: new Set(),
    stopped: new Set(),
    servingCertificate: false,
    apiCertificate: false,
    reasons: [],
  };
  const note = (reason: string, ...parts: Part[]): void => {
    difference.reasons.push(reason);
    for (const part of parts) difference.parts.add(part);
  };
  const { installation } = facts;

  const installed = new Map(installation?.files.map((file) => [file.path, file]));
  for (const file of bundle.files) {
    const found = installed.get(file.path);
    const digest = sha256(file.content);
    installed.delete(file.path);
    if (found?.digest === digest && found.installed === digest && found.mode === file.mode) continue;
    difference.files.push(file);
    if (!found) note(`add ${file.path}`, ...file.restarts);
    else if (found.digest === digest) note(`set the mode of ${file.path} to ${file.mode.toString(8)}`);
    else if (found.installed !== digest) note(`update ${DESCRIPTIONS[file.path] ?? file.path}`, ...file.restarts);
    else note(`${file.path} was ${found.digest ? "edited" : "deleted"} on the host`, ...file.restarts);
  }
  for (const { path, restarts } of installed.values()) note(`remove ${path}`, ...(restarts as Part[]));
  difference.filesDiffer = difference.files.length > 0 || installed.size > 0;

  for (const layer of bundle.layers) {
    const { container } = layer;
    const found = container ? installation?.containers[container.reference] : installation?.layers[layer.name];
    if (found === (container?.digest ?? layer.digest)) continue;
    difference.layers.push(layer);
    note(`${found ? "update" : "restore"} ${container?.reference ?? layer.name}`, ...partsOfLayer(layer));
  }

  for (const [part, unit] of Object.entries(UNITS) as [Service, string][]) {
    if (!installation || !facts.activeUnits.includes(unit)) {
      difference.stopped.add(part);
      note(`${unit} is not running`, part);
    } else if (!facts.enabledUnits.includes(unit)) {
      note(`${unit} would not start at boot`, part);
    }
  }
  for (const marker of installation?.markers ?? []) {
    const part = marker.slice("dirty/".length);
    if (marker === "dirty/units") {
      difference.filesDiffer = true;
      note("finish an interrupted change to its units");
    } else if (marker.startsWith("dirty/") && !difference.parts.has(part as Part)) {
      note(`finish an interrupted change to ${part}`, part as Part);
    }
  }
  for (const drift of installation?.drift ?? []) note(drift, "system");
  for (const { path, before, after } of installation?.edits ?? []) {
    if (after !== undefined && isDeepStrictEqual(meaning(before), meaning(after))) continue;
    const part = path.startsWith("/var/lib/kubelet/") ? "kubelet" : "control-plane";
    note(`${path} was ${after === undefined ? "deleted" : "edited"} on the host`, part);
  }

  const { node, keys } = input;
  const serving = inspect(installation?.certificates.kubelet);
  if (!serving?.signedBy(keys.ca.cert) || !serving.names.includes(node.nodeAddress)) {
    difference.servingCertificate = true;
    note("issue the kubelet's serving certificate", "kubelet");
  }
  if (node.role === "control-plane") {
    const change = apiCertificateChange(input, installation?.certificates.apiserver);
    difference.apiCertificate = change !== undefined;
    if (change) note(`kube-apiserver certificate: ${change}`, "control-plane");
  }
  return difference;
}

/** kubeadm's files are compared by what they say, since other tools may write them anew. */
function meaning(yaml: string): unknown {
  const document = parseDocument(yaml);
  return document.errors.length > 0 ? yaml : document.toJS();
}

function apiCertificateChange(input: BundleInput, pem: string | undefined): string | undefined {
  const certificate = inspect(pem);
  if (!certificate) return "missing";
  const builtIn = ["", ".default", ".default.svc", `.default.svc.${input.cluster.spec.network.dnsDomain}`];
  const wanted = [
    ...builtIn.map((suffix) => `kubernetes${suffix}`),
    ...[dig(clusterConfiguration(input), "apiServer", "certSANs")].flat().map((name) => canonical(String(name))),
  ];
  const changes = [
    ...wanted.filter((name) => !certificate.names.includes(name)).map((name) => `+ ${name}`),
    ...certificate.names.filter((name) => !wanted.includes(name)).map((name) => `- ${name}`),
  ];
  return changes.length > 0 ? formatList(changes) : undefined;
}
