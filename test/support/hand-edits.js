import { parse } from "yaml";
import { mergeSettings } from "../../src/spec/kubeadm-documents.ts";

// Edits that an operator makes by hand on a kubeadm node, and what the same operator does with a refusal.

export const KUBELET = "kubelet";
export const PODS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
export const pathOf = (target) =>
  target === KUBELET ? "/var/lib/kubelet/config.yaml" : `/etc/kubernetes/manifests/${target}.yaml`;

const main = (pod) => pod.spec.containers[0];
const named = (list, name) => list?.find((item) => item.name === name);

/** With no values, it takes the flag out. */
export function flag(target, name, ...values) {
  const isIt = (word) => word.startsWith(`--${name}=`);
  return {
    target,
    name: `${target} --${name}`,
    make(pod) {
      main(pod).command = [...main(pod).command.filter((word) => !isIt(word)), ...values.map((v) => `--${name}=${v}`)];
    },
    read: (pod) => main(pod).command.filter(isIt),
  };
}

/** `root` picks the object that `path` starts from. Without a value, it takes the field out. */
function field(target, root, path, value, name = path.join(".")) {
  return {
    target,
    name: `${target} ${name}`,
    make(document) {
      let parent = root(document);
      for (const key of path.slice(0, -1)) parent = parent[key] ??= {};
      if (value === undefined) delete parent[path.at(-1)];
      else parent[path.at(-1)] = value;
    },
    read: (document) => path.reduce((inner, key) => inner?.[key], root(document)),
  };
}

export const setting = (path, value) => field(KUBELET, (config) => config, path.split("."), value);
export const inContainer = (target, path, value) => field(target, main, path.split("."), value);
const inSpec = (target, key, value) => field(target, (pod) => pod.spec, [key], value);
const inMetadata = (target, kind, key, value) => field(target, (pod) => pod.metadata, [kind, key], value);

function item(target, root, key, value) {
  return {
    target,
    name: `${target} ${key}[${value.name}]`,
    make(pod) {
      root(pod)[key] = [...(root(pod)[key] ?? []), value];
    },
    read: (pod) => named(root(pod)[key], value.name),
  };
}

export const variable = (target, name, value) => item(target, main, "env", { name, value });
export const sidecar = (target, image) =>
  item(target, (pod) => pod.spec, "containers", { name: "helper", image, resources: {} });

export function volume(target, name, path) {
  const [source, mount] = [
    item(target, (pod) => pod.spec, "volumes", { name, hostPath: { path, type: "DirectoryOrCreate" } }),
    item(target, main, "volumeMounts", { name, mountPath: path, readOnly: true }),
  ];
  return {
    ...source,
    make(pod) {
      source.make(pod);
      mount.make(pod);
    },
    read: (pod) => [source.read(pod), mount.read(pod)],
  };
}

/** Edits with which a real cluster keeps working. `n` varies their values. */
export function harmlessEdits(n) {
  return [
    ...PODS.flatMap((pod) => [
      inContainer(pod, "resources.requests.cpu", `${10 + n}m`),
      inContainer(pod, "livenessProbe.failureThreshold", 9 + n),
      inContainer(pod, "startupProbe.failureThreshold", 200 + n),
      inContainer(pod, "securityContext.allowPrivilegeEscalation", false),
      inSpec(pod, "terminationGracePeriodSeconds", 5 + n),
      inMetadata(pod, "annotations", "example.com/owner", `team-${n}`),
      inMetadata(pod, "labels", "zone", `z${n}`),
      volume(pod, "notes", `/srv/notes-${n}`),
    ]),
    flag("etcd", "snapshot-count", `${5000 + n}`),
    flag("etcd", "listen-metrics-urls", "http://0.0.0.0:2381"),
    flag("kube-apiserver", "kubelet-preferred-address-types", "InternalIP"),
    flag("kube-apiserver", "event-ttl", `${n + 2}h`),
    flag("kube-controller-manager", "terminated-pod-gc-threshold", `${100 + n}`),
    flag("kube-controller-manager", "cluster-name", `own-${n}`),
    flag("kube-scheduler", "bind-address", "0.0.0.0"),
    flag("kube-scheduler", "profiling", "false"),
    setting("podPidsLimit", 2000 + n),
    setting("serializeImagePulls", false),
    setting("readOnlyPort", 0),
    setting("logging.verbosity", 1),
    setting("syncFrequency", `${n + 20}s`),
    setting("systemReserved.memory", `${n + 10}Mi`),
    setting("allowedUnsafeSysctls", ["net.core.somaxconn"]),
  ];
}

/** Edits that only rendering can try, and those that no cluster file can keep. */
export function otherEdits(n) {
  return [
    ...PODS.flatMap((pod) => [
      variable(pod, "GOGC", `${50 + n}`),
      sidecar(pod, `example.test/helper:${n}`),
      inContainer(pod, "resources.limits.memory", `${n + 1}Gi`),
      inContainer(pod, "resources.requests.cpu", undefined),
      inContainer(pod, "livenessProbe", undefined),
      inContainer(pod, "imagePullPolicy", "Never"),
      inContainer(pod, "image", `example.test/own/${pod}:v1.2.${n}`),
      inSpec(pod, "dnsPolicy", "ClusterFirstWithHostNet"),
      inSpec(pod, "priorityClassName", undefined),
    ]),
    flag("etcd", "quota-backend-bytes", `${8_000_000_000 + n}`),
    flag("etcd", "listen-client-urls", "https://127.0.0.1:2379,https://10.0.0.1:2379,https://10.9.9.9:2379"),
    flag("etcd", "snapshot-count"),
    flag("kube-apiserver", "service-account-issuer", `https://z${n}.example.test`, "https://a.example.test"),
    flag("kube-apiserver", "enable-admission-plugins", "NodeRestriction,AlwaysPullImages"),
    flag("kube-apiserver", "authorization-mode", "RBAC,Node"),
    flag("kube-apiserver", "enable-bootstrap-token-auth"),
    flag("kube-apiserver", "service-cluster-ip-range", "10.96.0.0/16"),
    flag("kube-controller-manager", "bind-address", "10.0.0.1"),
    flag("kube-controller-manager", "controllers", "*"),
    flag("kube-scheduler", "leader-elect", "false"),
    setting("maxPods", 20 + n),
    setting("authentication.anonymous.enabled", true),
    setting("authorization.mode", "AlwaysAllow"),
    setting("clusterDNS", ["169.254.20.10"]),
    setting("evictionHard", { "memory.available": `${200 + n}Mi` }),
    setting("featureGates.GracefulNodeShutdown", false),
    setting("resolvConf", "/etc/pods-resolv.conf"),
    setting("rotateCertificates", undefined),
    setting("serverTLSBootstrap", true),
    setting("staticPodPath", "/etc/kubelet.d"),
  ];
}

/** The YAML of a refusal's hint, by the line that introduces each piece. */
export function blocksOf(text) {
  return [...`${text}\n`.matchAll(/^ {2}((?:In|To let) .*):\n((?:(?: {6}.*)?\n)+)/gm)].map(([, title, lines]) => ({
    title,
    lines: parse(lines),
  }));
}

/**
 * Adds a refusal's lines to `file`, which is `{spec, documents}` with hosts as maps that have a name. What the lines do
 * not keep is left for the caller to drop.
 */
export function follow(text, file) {
  const add = (owner, { files = [], ...rest }) =>
    Object.assign(owner, mergeSettings(owner, rest), { files: [...(owner.files ?? []), ...files] });
  for (const { title, lines } of blocksOf(text)) {
    const [, kind, names] = /^In (?:the )?(ClusterConfiguration|spec|group|host) ?(.*)$/.exec(title) ?? [];
    const { groups } = file.spec;
    const isNamed = ({ name }) => names.split(", ").includes(name);
    if (kind === "ClusterConfiguration") file.documents = [mergeSettings(...file.documents, lines)];
    if (kind === "spec") file.spec = mergeSettings(file.spec, lines);
    if (kind === "group") add(groups.find(isNamed), lines);
    if (kind === "host") for (const host of groups.flatMap(({ hosts }) => hosts).filter(isNamed)) add(host, lines);
  }
}
