import { isDeepStrictEqual } from "node:util";
import type { Change } from "../../../engine/change.ts";
import { refuse } from "../../../errors.ts";
import type { Facts, InstalledFile } from "../../../host/facts.ts";
import { ADDED } from "../../../image/format.ts";
import type { Layer } from "../../../image/image.ts";
import { unitPath } from "../../../node/component.ts";
import { SERVICES } from "../../../node/components/index.ts";
import type { NodeConfig } from "../../../node/config.ts";
import { CONFIG, type NodeFile, type NodeInput, type RestartTarget as Part } from "../../../node/input.ts";
import { clusterConfiguration } from "../../../node/kubeadm.ts";
import { isLateLayer, restartsOfLayer } from "../../../node/layers.ts";
import type { Seed } from "../../../node/registry.ts";
import { ROTATION_FILES, trustFiles } from "../../../node/trust.ts";
import { dig } from "../../../os/data.ts";
import { sha256 } from "../../../os/files.ts";
import { formatList } from "../../../os/format.ts";
import { memoize } from "../../../os/memoize.ts";
import { inspect } from "../../../pki/certificates.ts";
import { canonical } from "../../../spec/addresses.ts";
import type { Role } from "../../../spec/schema.ts";
import {
  type CredentialPolicy,
  dueCertificates,
  KUBELET_CLIENT,
  KUBELET_SERVING,
  ON_CONTROL_PLANES,
  trustsOthers,
} from "./certificates.ts";
import { changesCertificates, changesManagers, changesMtu, harmfulChanges } from "./compare-settings.ts";
import { diffText, diffYaml, meaning } from "./diff.ts";

export { restartsOfLayer as partsOfLayer };

const KUBEADM_DOCUMENTS = `${CONFIG}/kubeadm.yaml`;
const KUBEADM_FILES = [KUBEADM_DOCUMENTS, `${CONFIG}/kubelet.yaml`];
const DESCRIPTIONS: Record<string, string> = {
  [KUBEADM_DOCUMENTS]: "control-plane settings",
  [`${CONFIG}/kubelet.yaml`]: "kubelet settings",
  [`${CONFIG}/registration.env`]: "the taints it registers with",
  [`${CONFIG}/control-planes`]: "its list of control planes",
  [`${CONFIG}/ca.crt`]: "the CAs that it trusts",
};

// Thousands of hosts may share one large file.
const digestOf = memoize((content: string | Buffer) => sha256(content));
const textOf = memoize((content: string | Buffer) => content.toString());

export type ListedFile = Pick<InstalledFile, "path" | "restarts" | "installed" | "installedMode">;

/** How a host differs from what it should hold. */
export class Difference {
  /** Every file that it should have, and those of them to send. */
  readonly list: ListedFile[] = [];
  readonly files: NodeFile[] = [];
  readonly removedFiles: string[] = [];
  readonly layers: Layer[] = [];
  /** The names of all its layers of OS packages. */
  readonly packages: string[] = [];
  /** The images that its registry lacks. */
  readonly seeds: Seed[] = [];
  /** What it holds of a recipe and no longer should: layers by name, and images in its registry by digest. */
  readonly surplus: string[] = [];
  /** What must start, restart or stop. */
  readonly parts = new Set<Part>();
  /** Those of them that no changed file names on the host, and that must be noted there first. */
  readonly unlisted = new Set<Part>();
  /** The parts that are not running at all, so that starting them disturbs nothing. */
  readonly stopped = new Set<Part>();
  /** The certificates and kubeconfigs to issue afresh. */
  readonly certificates = new Set<string>();
  readonly reasons: string[] = [];
  /** Those of the reasons that any upgrade has. */
  readonly routine = new Set<string>();
  readonly diffs: NonNullable<Change["diffs"]> = [];
  /** Whether files are to be written or removed at all. */
  filesDiffer = false;
  kubeletIdentity = false;
  restartsEtcd = false;
  /** Whether its pods must start afresh to get the new settings. */
  needsDrain = false;
  private readonly facts: Facts;

  private constructor(facts: Facts) {
    this.facts = facts;
  }

  static ofBundle(input: NodeInput, bundle: NodeConfig, facts: Facts, now: number, seeds: Seed[]): Difference {
    const difference = new Difference(facts);
    const listed = new Set(input.settings.files.map(({ path }) => path));
    difference.compareFiles(bundle.files, facts.installation?.files ?? [], listed);
    difference.compareLayers(bundle.layers);
    difference.compareCargo(bundle.layers, input.node.role === "worker" ? [] : seeds);
    difference.compareUnits();
    difference.compareRendered();
    difference.compareCredentials({ ...input, now }, input.node.role);
    difference.compareNames(input);
    difference.compareSettings(input, bundle);
    return difference;
  }

  /** Only what depends on keys and certificates, for which neither the cluster file nor the image is needed. */
  static ofCredentials(policy: CredentialPolicy, role: Role, facts: Facts): Difference {
    const difference = new Difference(facts);
    const wanted = trustFiles(policy.cluster, policy.keys, role);
    const paths = new Set([...ROTATION_FILES, ...wanted.map(({ path }) => path)]);
    const installed = facts.installation?.files ?? [];
    difference.list.push(...installed.filter(({ path }) => !paths.has(path)));
    difference.compareFiles(
      wanted,
      installed.filter(({ path }) => paths.has(path)),
    );
    difference.compareUnits();
    difference.compareCredentials(policy, role);
    return difference;
  }

  note(reason: string, ...parts: Part[]): void {
    this.reasons.push(reason);
    this.restart(parts);
  }

  private restart(parts: Part[]): void {
    for (const part of parts) {
      this.parts.add(part);
      if (part === "checkpoints") this.parts.add("kubelet");
      if (part === "checkpoints") this.needsDrain = true;
      if (part === "etcd" || part === "components") this.parts.add("control-plane");
      if (part === "etcd") this.restartsEtcd = true;
    }
  }

  /** For an adopted node, where a list of every file would say less. */
  takeOver(): void {
    this.reasons.splice(
      0,
      Infinity,
      "take it over: it gets garboard's programs, files and certificates in place of its own",
    );
    this.restartsEtcd = this.parts.has("control-plane");
  }

  private noteRoutine(reason: string, ...parts: Part[]): void {
    this.routine.add(reason);
    this.note(reason, ...parts);
  }

  private show(path: string, lines: string[]): void {
    if (lines.length > 0) this.diffs.push({ path, lines });
  }

  /** The user has chosen the modes of the `listed` files. Of the others, one that was made stricter on the host stays so. */
  private compareFiles(wanted: NodeFile[], present: InstalledFile[], listed = new Set<string>()): void {
    const installed = new Map(present.map((file) => [file.path, file]));
    for (const file of wanted) {
      const { path, restarts } = file;
      const found = installed.get(path);
      const mode = listed.has(path) ? file.mode : file.mode & ((found?.mode ?? 0o777) | 0o500);
      const digest = digestOf(file.content);
      installed.delete(path);
      this.list.push({ path, restarts, installed: digest, installedMode: mode });
      if (found?.digest === digest && found.installed === digest && found.mode === mode) continue;
      this.files.push({ ...file, mode });
      if (!found) this.note(`add ${path}`, ...restarts);
      else if (found.digest === digest && found.installed === digest)
        this.note(`set the mode of ${path} to ${mode.toString(8)}`);
      else if (found.installed !== digest && KUBEADM_FILES.includes(path))
        this.noteRoutine(`update ${DESCRIPTIONS[path]}`, ...restarts);
      else if (found.installed !== digest) this.note(`update ${DESCRIPTIONS[path] ?? path}`, ...restarts);
      else this.note(`${path} was ${found.digest ? "edited" : "deleted"} on the host`, ...restarts);
      // It was given this content by hand, which what reads it may not have taken up.
      if (found?.digest === digest && found.installed !== digest) for (const part of restarts) this.unlisted.add(part);
      if (found && found.digest !== digest) this.compareText(file, found);
    }
    for (const { path, restarts } of installed.values()) {
      this.removedFiles.push(path);
      this.note(`remove ${path}`, ...(restarts as Part[]));
    }
    this.filesDiffer = this.files.length > 0 || installed.size > 0;
  }

  private compareText({ path, content, mode }: NodeFile, found: InstalledFile): void {
    const before = found.digest === undefined ? "" : this.facts.installation?.texts[path];
    const after = textOf(content);
    if (path === KUBEADM_DOCUMENTS) {
      const etcd = (yaml = ""): unknown[] => {
        const config = dig(meaning(yaml), 1);
        return ["etcd", "imageRepository", "featureGates", "kubernetesVersion"].map((key) => dig(config, key));
      };
      this.restartsEtcd ||= !isDeepStrictEqual(etcd(before), etcd(after));
    }
    if (before === undefined || after.length >= 64 * 1024) return;
    if (KUBEADM_FILES.includes(path)) this.show(path, diffYaml(before, after));
    else this.show(path, diffText(before, after, { path, mode }));
  }

  private compareLayers(layers: Layer[]): void {
    const { installation } = this.facts;
    for (const layer of layers) {
      const { container } = layer;
      const found = container ? installation?.containers[container.reference] : installation?.layers[layer.name];
      if (found === (container?.digest ?? layer.digest)) continue;
      if (found && layer.isSupplement) continue;
      this.layers.push(layer);
      // Any other layer has been there since the node joined.
      const isOptional = isLateLayer(layer) || Object.values(ADDED).some((start) => layer.name.startsWith(start));
      const verb = found ? "update" : container ? "import" : isOptional ? "copy" : "restore";
      this.noteRoutine(`${verb} ${container?.reference ?? layer.name}`, ...restartsOfLayer(layer));
    }
  }

  private compareCargo(layers: Layer[], seeds: Seed[]): void {
    const { added = [], seeds: held = {} } = this.facts.installation ?? {};
    const wanted = new Set([...layers.map(({ name }) => name), ...seeds.map(({ layer }) => layer.digest)]);
    this.packages.push(...layers.map(({ name }) => name).filter((name) => name.startsWith(ADDED.packages)));
    this.surplus.push(...[...added, ...Object.keys(held)].filter((name) => !wanted.has(name)));
    this.seeds.push(...seeds.filter(({ layer }) => held[layer.digest] !== "served"));
    const references = new Set(this.seeds.map(({ layer }) => layer.container?.reference ?? ""));
    if (references.size > 0) this.noteRoutine(`seed its registry with ${formatList([...references], 3)}`);
  }

  private compareUnits(): void {
    const { installation, activeUnits, enabledUnits } = this.facts;
    for (const { name: part, unit } of SERVICES) {
      if (!this.list.some(({ path }) => path === unitPath({ unit }))) continue;
      if (!installation || !activeUnits.includes(unit)) {
        this.stopped.add(part);
        this.note(`${unit} is not running`, part);
      } else if (!enabledUnits.includes(unit)) {
        this.note(`${unit} would not start at boot`, part);
      }
    }
    for (const marker of installation?.markers ?? []) {
      const part = marker.slice("dirty/".length);
      if (marker === "dirty/units") {
        this.filesDiffer = true;
        this.note("finish an interrupted change to its units");
      } else if (marker.startsWith("dirty/") && part !== "turn" && !this.parts.has(part as Part)) {
        this.note(`finish an interrupted change to ${part}`, part as Part);
      }
    }
  }

  private compareRendered(): void {
    const { installation } = this.facts;
    for (const drift of installation?.drift ?? []) this.note(drift, "system");
    for (const { path, before, after } of installation?.edits ?? []) {
      if (after !== undefined && isDeepStrictEqual(meaning(before), meaning(after))) continue;
      const part = path.startsWith("/var/lib/kubelet/") ? "kubelet" : "control-plane";
      this.note(`${path} was ${after === undefined ? "deleted" : "edited"} on the host`, part);
      this.show(path, diffYaml(after ?? "", before));
      this.restartsEtcd ||= path.endsWith("/etcd.yaml") && after !== undefined;
    }
  }

  private compareCredentials(policy: CredentialPolicy, role: Role): void {
    const { installation } = this.facts;
    const byReason = new Map<string, string[]>();
    for (const [name, reason] of dueCertificates(policy, role, installation?.certificates ?? {})) {
      this.certificates.add(name);
      byReason.set(reason, [...(byReason.get(reason) ?? []), name]);
    }
    for (const [reason, names] of byReason) {
      const parts = names.map(
        (name): Part => (name === KUBELET_CLIENT || name === KUBELET_SERVING ? "kubelet" : "control-plane"),
      );
      this.note(`issue certificates (${reason}): ${formatList(names, 15)}`, ...parts);
    }

    const isStale = (name: string): boolean => trustsOthers(policy.keys, installation, name);
    const isKubeletStale = ["ca.crt", KUBELET_CLIENT].some(isStale);
    if (isKubeletStale) this.note("write the kubelet's kubeconfig", "kubelet");
    this.kubeletIdentity = this.certificates.has(KUBELET_CLIENT) || isKubeletStale;
    const kubeconfigs = role === "worker" ? [] : ["admin", "super-admin", "controller-manager", "scheduler"];
    if (kubeconfigs.some((name) => !this.certificates.has(`${name}.conf`) && isStale(`${name}.conf`))) {
      this.note("update the CAs in its kubeconfigs", "control-plane");
    }
  }

  private compareSettings(input: NodeInput, bundle: NodeConfig): void {
    const found = this.facts.installation;
    if (!found?.markers.includes("done/joined")) return;
    refuse(harmfulChanges(input, bundle, found, this));
    const inLayers = this.layers.flatMap(({ name }) => input.variant.hostFiles?.[name] ?? []);
    for (const part of [...this.removedFiles, ...inLayers].flatMap(bundle.readersOf)) this.unlisted.add(part);
    if (changesManagers(input, bundle, found, this)) {
      this.unlisted.add("checkpoints");
      this.note("clear the kubelet's CPU and memory checkpoints");
    }
    this.restart([...this.unlisted]);
    if (this.parts.has("watcher") && changesMtu(input.cluster, this.facts, input.node.nodeAddress)) {
      this.needsDrain = true;
      this.note("give its pods the new MTU");
    }
    if (changesCertificates(input, found, this)) {
      const names = Object.keys(ON_CONTROL_PLANES).filter((name) => found.certificates[name] !== undefined);
      for (const name of names) this.certificates.add(name);
      this.note("issue its certificates with the new algorithm or lifetime", "control-plane");
    }
  }

  private compareNames(input: NodeInput): void {
    const found = this.facts.installation?.certificates ?? {};
    if (inspect(found[KUBELET_SERVING])?.names.includes(input.node.nodeAddress) === false) {
      this.certificates.add(KUBELET_SERVING);
      this.note("issue the kubelet's serving certificate", "kubelet");
    }
    const names = inspect(found.apiserver)?.names;
    if (!names) return;
    const config = clusterConfiguration(input);
    const listed = (...path: string[]): string[] =>
      [dig(config, ...path) ?? []].flat().map((name) => canonical(String(name)));
    const builtIn = ["", ".default", ".default.svc", `.default.svc.${input.cluster.spec.network.dnsDomain}`];
    const wanted = [...builtIn.map((suffix) => `kubernetes${suffix}`), ...listed("apiServer", "certSANs")];
    const changes = [
      ...wanted.filter((name) => !names.includes(name)).map((name) => `+ ${name}`),
      ...names.filter((name) => !wanted.includes(name)).map((name) => `- ${name}`),
    ];
    if (changes.length > 0) {
      this.certificates.add("apiserver");
      this.note(`kube-apiserver certificate: ${formatList(changes)}`, "control-plane");
    }
    for (const kind of ["server", "peer"]) {
      const has = inspect(found[`etcd/${kind}`])?.names;
      const extra = listed("etcd", "local", `${kind}CertSANs`);
      const allowed = [...extra, input.node.name, input.node.nodeAddress, "localhost", "127.0.0.1", "::1"];
      const differing = [
        ...extra.filter((name) => has && !has.includes(name)).map((name) => `+ ${name}`),
        ...(has ?? []).filter((name) => !allowed.includes(name)).map((name) => `- ${name}`),
      ];
      if (differing.length === 0) continue;
      this.certificates.add(`etcd/${kind}`);
      this.note(`etcd's ${kind} certificate: ${formatList(differing)}`, "control-plane");
    }
  }
}
