import type { Problem } from "../errors.ts";
import { isRecord } from "../os/data.ts";
import { nearest, quoted } from "./explain.ts";
import { placeOf, valuesAt } from "./kubeadm-documents.ts";
import { fieldsAt } from "./kubeadm-fields.ts";
import { KINDS, type KubeadmSettings } from "./kubeadm-kinds.ts";

// Settings that kubeadm would pass on, and that would then do nothing or break the cluster.

/** A setting's path from its slot, the values that work, and what is wrong with the others. */
type Rule = [path: string, works: RegExp, harm: string, cure?: string];

const NEVER = /(?!)/;
const TRUE = /^(1|t|true)$/i;
const NOT_LOOPBACK = /^(?!127\.|::1$|localhost$)/;
const SOCKET = /^(unix:\/\/(\/var)?\/run\/containerd\/containerd\.sock)?$/;

/** A rule for a field of the kubelet's, and for its flag. */
function kubelet(field: string | undefined, flag: string, ...rest: [RegExp, string, string?]): Rule[] {
  const flags = ["init", "join"].map((slot) => `${slot}.nodeRegistration.kubeletExtraArgs.${flag}`);
  return [...(field ? [`kubelet.${field}`] : []), ...flags].map((path) => [path, ...rest]);
}

const UNWATCHED = "garboard could not tell whether the kubelet is healthy";
const OWN_FLAG = "garboard sets it itself";

const RULES: Rule[] = [
  ["cluster.apiServer.extraArgs.bind-address", NOT_LOOPBACK, "no node could reach the API server"],
  ["cluster.apiServer.extraArgs.enable-bootstrap-token-auth", TRUE, "no worker could join"],
  [
    "cluster.apiServer.extraArgs.authorization-mode",
    /AlwaysAllow|^(?=.*\bNode\b)(?=.*\bRBAC\b)/,
    "the kubelets and the controllers would lose their access",
    "keep Node and RBAC in the list.",
  ],
  ["cluster.controllerManager.extraArgs.secure-port", /^10257$/, "its probes ask port 10257"],
  ["cluster.scheduler.extraArgs.secure-port", /^10259$/, "its probes ask port 10259"],
  ...["listen-client-urls", "listen-peer-urls", "advertise-client-urls"].map(
    (flag): Rule => [
      `cluster.etcd.local.extraArgs.${flag}`,
      new RegExp(`(^|,)https://[^,]+:${flag.includes("peer") ? 2380 : 2379}/?(,|$)`),
      "etcd is reached with TLS, on ports 2379 and 2380",
    ],
  ),
  ...kubelet("healthzPort", "healthz-port", /^10248$/, UNWATCHED),
  ...kubelet("healthzBindAddress", "healthz-bind-address", /^(127\.0\.0\.1|0\.0\.0\.0|::|)$/, UNWATCHED),
  ...kubelet("address", "address", NOT_LOOPBACK, "the API server could not reach the kubelet"),
  ...kubelet("enableServer", "enable-server", TRUE, "the API server could not reach the kubelet"),
  ...kubelet("registerNode", "register-node", TRUE, "no Node would be made"),
  ...kubelet("runOnce", "runonce", /^false$/, "the kubelet would stop after its static pods"),
  ...kubelet("containerRuntimeEndpoint", "container-runtime-endpoint", SOCKET, "nodes run garboard's containerd"),
  ...kubelet("podCIDR", "pod-cidr", /^$/, "only a kubelet with no cluster uses it", "set spec.network.pods."),
  ...kubelet(
    "registerWithTaints",
    "register-with-taints",
    /^$/,
    "it counts only when a Node is first made",
    "set `taints` on the group or host.",
  ),
  ...kubelet("cpuManagerPolicy", "cpu-manager-policy", /^(none|static|)$/, "it is unknown", "write none or static."),
  ...kubelet(
    "memoryManagerPolicy",
    "memory-manager-policy",
    /^(None|Static|)$/,
    "it is unknown",
    "write None or Static.",
  ),
  ...kubelet(
    "topologyManagerPolicy",
    "topology-manager-policy",
    /^(none|best-effort|restricted|single-numa-node|)$/,
    "it is unknown",
    "write none, best-effort, restricted or single-numa-node.",
  ),
  ...["config", "kubeconfig", "bootstrap-kubeconfig", "cert-dir", "pod-manifest-path"].flatMap((flag) =>
    kubelet(undefined, flag, NEVER, OWN_FLAG),
  ),
  ...["ipv4", "ipv6"].map(
    (family): Rule => [
      `cluster.controllerManager.extraArgs.node-cidr-mask-size-${family}`,
      NEVER,
      OWN_FLAG,
      "set spec.network.nodePrefix or secondNodePrefix.",
    ],
  ),
  ["kubeProxy.mode", /^(iptables|nftables|ipvs|)$/, "Linux has no such mode", "write iptables or nftables."],
  ["kubeProxy.hostnameOverride", /^$/, "each node's own name is used"],
  ["kubeProxy.clientConnection.kubeconfig", /^(\/var\/lib\/kube-proxy\/kubeconfig\.conf)?$/, "kubeadm sets it"],
];

/** How a message names the setting at a path that starts with a slot. */
export function settingName(path: string): string {
  const [slot, ...rest] = path.split(".");
  const kind = Object.keys(KINDS).find((name) => KINDS[name]?.slot === slot);
  return `${kind}'s ${rest.join(".")}`;
}

/** `written` is the file's own settings, by which a problem gets its line. */
export function unusableSettings(settings: KubeadmSettings, written: KubeadmSettings = settings): Problem[] {
  const values = RULES.flatMap(([path, works, harm, hint = "take it out."]) =>
    valuesAt(settings, path)
      .filter((value) => !works.test(value))
      .slice(0, 1)
      .map(() => ({
        message: `${settingName(path)} cannot have this value: ${harm}`,
        hint,
        at: placeOf(written, path),
      })),
  );
  const slots = Object.keys(settings) as (keyof KubeadmSettings)[];
  return [...slots.flatMap((slot) => unknownFields(slot, [], settings[slot], written)), ...values];
}

/** kubeadm drops a field that it does not know, or objects only once it is on the host. */
function unknownFields(slot: keyof KubeadmSettings, path: string[], map: unknown, written: KubeadmSettings): Problem[] {
  const known = fieldsAt(slot, path);
  if (!known || !isRecord(map)) return [];
  return Object.keys(map).flatMap((key) => {
    if (known.includes(key)) return unknownFields(slot, [...path, key], map[key], written);
    const at = placeOf(written, [slot, ...path, key]);
    // A setting that is in no document of the file was checked at its source.
    if (!at) return [];
    const guess = nearest(key, known);
    const owner = settingName([slot, ...path].join(".")).replace(/'s $/, "");
    return {
      message: `${owner} has no field ${quoted(key)}`,
      hint: guess ? `did you mean "${guess}"?` : "take it out.",
      at,
    };
  });
}
