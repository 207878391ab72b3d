import { isDeepStrictEqual } from "node:util";
import { isRecord } from "../os/data.ts";
import { itemsOf } from "../spec/fields.ts";
import { type Draft, put } from "./draft.ts";
import type { Field, Taken } from "./field.ts";
import {
  API_SERVER,
  addFlags,
  CONTROL_PLANE_KUBELET,
  CONTROLLER_MANAGER,
  type Flag,
  flag,
  hasOldGates,
  SCHEDULER,
  WORKER_KUBELET,
} from "./flags.ts";
import {
  API_SERVER_FLAGS,
  CONTROLLER_FLAGS,
  type FlagTable,
  KUBELET,
  KUBELET_FLAGS,
  SCHEDULER_FLAGS,
} from "./kops-flags.ts";
import { readProxyMode } from "./kubeadm.ts";
import { OLD_GATES } from "./reasons.ts";

const UNKNOWN = [
  "garboard knows no setting that matches it",
  "if the component has one, put it in a kubeadm document.",
] as const;

export function readComponents(draft: Draft, spec: Field): void {
  const api = spec.get("kubeAPIServer");
  addFlags(draft, API_SERVER, [...flagsIn(api, API_SERVER_FLAGS), ...admissionPlugins(api)]);
  addFlags(draft, CONTROLLER_MANAGER, flagsIn(spec.get("kubeControllerManager"), CONTROLLER_FLAGS));
  addFlags(draft, SCHEDULER, flagsIn(spec.get("kubeScheduler"), SCHEDULER_FLAGS));
  readKubelet(draft, spec.get("kubelet"));
  addFlags(draft, CONTROL_PLANE_KUBELET, kubeletFlags(spec.get("masterKubelet")));
  readGroupKubelets(draft);
  readKubeProxy(draft, spec.get("kubeProxy"));
}

function flagsIn(settings: Field, table: FlagTable): Taken<Flag>[] {
  settings.drop(...UNKNOWN);
  return settings.entries().flatMap(([key, field]) => {
    const name = table.get(key.toLowerCase());
    if (!name || !field.isSet) return [];
    if (name === "oidc-required-claim") return field.items().flatMap((item) => flag(item, name));
    const value = flagValue(field);
    // An empty map asks for nothing.
    if (value === "") field.use();
    return value ? flag(field, name, value) : [];
  });
}

/** A list becomes `a,b`, and a map `a=1,b=2`. */
function flagValue(field: Field): string {
  if (isRecord(field.value)) {
    const pairs = field.entries().map(([key, item]) => `${key}=${item.need()}`);
    return pairs.join();
  }
  const items = Array.isArray(field.value) ? field.items() : [field];
  return items.map((item) => item.need()).join();
}

/** The flag replaces kubeadm's own, which names NodeRestriction. */
function admissionPlugins(api: Field): Taken<Flag>[] {
  const lists = ["enableAdmissionPlugins", "appendAdmissionPlugins"].map((key) => api.get(key));
  const names = lists.flatMap((list) => list.items().map((item) => item.read()));
  const field = lists.find(({ isSet }) => isSet);
  return field ? flag(field, "enable-admission-plugins", [...new Set(["NodeRestriction", ...names])].join()) : [];
}

function skipUsual(kubelet: Field): void {
  kubelet.get("anonymousAuth").usual(false).drop("kubelets refuse anonymous requests");
  kubelet.get("authenticationTokenWebhook").usual(true);
  kubelet.get("authorizationMode").usual("Webhook");
}

function kubeletFlags(kubelet: Field): Taken<Flag>[] {
  skipUsual(kubelet);
  return flagsIn(kubelet, KUBELET_FLAGS);
}

function readKubelet(draft: Draft, kubelet: Field): void {
  skipUsual(kubelet);
  kubelet.drop(...UNKNOWN);
  const set = (path: string, value: unknown): void =>
    put(draft.documents, ["KubeletConfiguration", ...path.split(".")], value);
  draft.set("network.dnsDomain", kubelet.get("clusterDomain").text());
  readGates(draft, "KubeletConfiguration", kubelet.get("featureGates"));
  for (const [key, { shape, setting = key }] of Object.entries(KUBELET)) {
    const field = kubelet.get(key);
    if (!field.isSet) continue;
    const pairs = (): string[][] => itemsOf(field.peek()).map((pair) => pair.split(/[<=]/).map((part) => part.trim()));
    if (shape === "text") set(setting, field.text());
    else if (shape === "number") set(setting, field.integer());
    else if (shape === "boolean") set(setting, field.flag());
    else if (shape === "list") set(setting, field.texts());
    else if (shape === "map") set(setting, field.textMap());
    else if (shape === "commas") set(setting, field.as(itemsOf(field.peek())));
    else if (pairs().every((pair) => pair.length === 2)) set(setting, field.as(Object.fromEntries(pairs())));
    else throw field.error("is not a list of signals and values", "write it as for the kubelet's flag.");
  }
}

function readGates(draft: Draft, kind: string, gates: Field): void {
  if (hasOldGates(draft)) gates.drop(...OLD_GATES);
  else for (const [name, gate] of gates.entries()) put(draft.documents, [kind, "featureGates", name], gate.flag());
}

/** kubeadm's documents reach all nodes of a role, so only what all its groups have in common is carried. */
function readGroupKubelets(draft: Draft): void {
  for (const [role, component] of [
    ["control-plane", CONTROL_PLANE_KUBELET],
    ["worker", WORKER_KUBELET],
  ] as const) {
    const lists = draft.groups
      .filter((group) => group.role === role)
      .map(({ field }) => kubeletFlags(field.get("spec", "kubelet")));
    const shared = (lists[0] ?? []).filter(({ value }) =>
      lists.every((list) => list.some((one) => isDeepStrictEqual(one.value, value))),
    );
    const flags = lists.flat();
    for (const { field } of flags) field.drop("garboard sets kubelets by role, and this role's groups differ in it");
    addFlags(
      draft,
      component,
      flags.filter((one) => shared.some(({ value }) => value.name === one.value.name)),
    );
  }
}

function readKubeProxy(draft: Draft, proxy: Field): void {
  const kind = "KubeProxyConfiguration";
  proxy.drop(...UNKNOWN);
  proxy.get("enabled").usual(true).drop("garboard installs kube-proxy");
  readProxyMode(draft, proxy.get("proxyMode"));
  readGates(draft, kind, proxy.get("featureGates"));
  draft.set("network.pods", proxy.get("clusterCIDR").text());
  for (const key of ["bindAddress", "metricsBindAddress"]) put(draft.documents, [kind, key], proxy.get(key).text());
  put(draft.documents, [kind, "logging", "verbosity"], proxy.get("logLevel").integer());
  put(draft.documents, [kind, "conntrack", "maxPerCore"], proxy.get("conntrackMaxPerCore").integer());
  put(draft.documents, [kind, "conntrack", "min"], proxy.get("conntrackMin").integer());
}
