import { isDeepStrictEqual } from "node:util";
import { holdsSecret } from "../masking.ts";
import { shellQuote } from "../os/process.ts";
import { hostPort } from "../spec/addresses.ts";
import { readAddons } from "./addons.ts";
import { type Draft, isPrintable, put, type Tree } from "./draft.ts";
import { type Field, Taken } from "./field.ts";
import { readEtcd, readKubernetes } from "./kubekey-components.ts";
import { readPlugin } from "./network.ts";
import {
  INLINE_KEY,
  MAYBE_SECRET,
  OTHER_ARCHITECTURE,
  OTHER_NETWORK,
  OWN_ADDON,
  OWN_IMAGES,
  OWN_RUNTIME,
} from "./reasons.ts";
import { readRoleGroups } from "./role-groups.ts";

export const KUBEKEY_RANGES = { pods: "10.233.64.0/18", services: "10.233.0.0/18" };

export function readKubeKey(draft: Draft, others: Field[]): void {
  const spec = draft.source.get("spec");
  const version = spec.get("kubernetes", "version");
  draft.version = { field: version, text: version.peek() };
  readRoleGroups(draft, spec.get("hosts"), spec.get("roleGroups"), (host) => {
    host
      .get("arch")
      .usual("amd64")
      .drop(...OTHER_ARCHITECTURE);
    host.get("timeout").usual("30").drop("garboard waits for hosts as long as --wait says");
    return { ssh: readSsh(draft, host), labels: host.get("labels").textMap() };
  });
  shareSsh(draft);
  readEndpoint(draft, spec.get("controlPlaneEndpoint"));
  readNetwork(draft, spec.get("network"));
  readKubernetes(draft, spec.get("kubernetes"));
  readEtcd(draft, spec.get("etcd"));
  readRegistry(draft, spec.get("registry"));
  readSystem(draft, spec.get("system"));
  readAddons(draft, spec.get("addons"), (chart) => ({
    name: chart.get("name"),
    values: chart.get("values"),
    valuesFiles: [chart.get("valuesFile")],
  }));
  spec.get("dns").drop("the Corefile is kubeadm's", "edit the ConfigMap coredns once the cluster runs.");
  for (const field of [spec.get("storage"), spec.get("kubesphere")]) field.drop(...OWN_ADDON);
  for (const other of others) other.drop(...OWN_ADDON);
}

function readSsh(draft: Draft, host: Field): Tree {
  host.get("privateKey").drop(...INLINE_KEY);
  const port = host.get("port").usual("22", "0").integer();
  return {
    user: host.get("user").text("root"),
    port: port && [22, 0].includes(port.value) ? undefined : port,
    identityFile: host.get("privateKeyPath").text(),
    password: draft.secret(host.get("password"), "SSH_PASSWORD"),
  };
}

/** Moves what all hosts have in common to `spec.ssh`. */
function shareSsh(draft: Draft): void {
  const all = draft.groups.flatMap(({ hosts }) => hosts.map(({ ssh = {} }) => ssh));
  for (const [key, first] of Object.entries(all[0] ?? {})) {
    const values = all.map((ssh) => ssh[key]).filter((value) => value instanceof Taken);
    if (values.length < all.length || values.some(({ value }) => !isDeepStrictEqual(value, values[0]?.value))) continue;
    put(draft.spec, ["ssh", key], first);
    for (const { field } of values) field.use();
    for (const ssh of all) ssh[key] = undefined;
  }
}

function readEndpoint(draft: Draft, endpoint: Field): void {
  const [domain, address, port] = [endpoint.get("domain"), endpoint.get("address"), endpoint.get("port")];
  const balancer = endpoint.get("internalLoadbalancer").usual("haproxy");
  const external = endpoint.get("externalDNS").usual(true, false).flag()?.value;
  const outside = address.usual("127.0.0.1").isSet && address.peek() !== "127.0.0.1" ? address : external && domain;
  draft.addNames([domain.text() ?? []].flat());
  endpoint.get("kubevip", "mode").usual("ARP").drop("garboard holds the virtual IP with keepalived");
  if (balancer.peek() === "kube-vip") {
    balancer.use();
    draft.set("api.virtualIP", address.required());
  } else if (outside) {
    port.use();
    draft.set("api.endpoint", outside.as(hostPort(outside.need(), port.integer()?.value ?? 6443)));
    return;
  }
  draft.set("api.port", port.integer());
}

function readNetwork(draft: Draft, network: Field): void {
  draft.set("network.pods", network.get("kubePodsCIDR").text(KUBEKEY_RANGES.pods));
  draft.set("network.services", network.get("kubeServiceCIDR").text(KUBEKEY_RANGES.services));
  readPlugin(draft, network.get("plugin"), "Calico");
  for (const key of ["calico", "flannel", "kubeovn", "hybridnet"]) network.get(key).drop(...OTHER_NETWORK);
  for (const field of [network.get("enableMultusCNI"), network.get("multusCNI", "enabled")]) {
    field.usual(false).drop(...OWN_ADDON);
  }
}

function readRegistry(draft: Draft, registry: Field): void {
  const mirrors = registry.get("registryMirrors").texts().filter(isPrintable);
  put(draft.spec, ["registries", "docker.io", "mirrors"], mirrors);
  for (const [written, auth] of registry.get("auths").entries()) {
    const path = ["registries", written.replace(/^https?:\/\/|\/.*$/g, "")];
    const plainHttp = auth.get("plainHTTP").usual(false).flag();
    put(draft.spec, [...path, "username"], auth.get("username").text());
    put(draft.spec, [...path, "password"], draft.secret(auth.get("password"), "REGISTRY_PASSWORD"));
    put(draft.spec, [...path, "plainHttp"], plainHttp?.value ? plainHttp : undefined);
    auth.get("skipTLSVerify").usual(false).drop("garboard always checks certificates", "set the registry's `caFile`.");
    auth.get("certsPath").drop("it is a folder on the hosts", "set the registry's `caFile`.");
  }
  const hint = "give each an entry in `registries`, with `plainHttp` or `caFile`.";
  registry.get("insecureRegistries").drop("it does not say whether they have TLS", hint);
  for (const key of ["privateRegistry", "namespaceOverride", "namespaceRewrite"]) registry.get(key).drop(...OWN_IMAGES);
  registry
    .get("containerdDataDir")
    .usual("/var/lib/containerd")
    .drop(...OWN_RUNTIME);
  for (const key of ["dockerDataDir", "dataRoot", "bridgeIP"]) registry.get(key).drop(...OWN_RUNTIME);
}

function readSystem(draft: Draft, system: Field): void {
  const scripts = {
    beforeJoin: readScripts(system.get("preInstall")),
    afterJoin: readScripts(system.get("postInstall")),
  };
  for (const group of draft.groups) group.settings = { scripts };
  system.get("skipConfigureOS").usual(false).drop("garboard sets the modules and sysctls that Kubernetes needs");
  for (const key of ["rpms", "debs"]) system.get(key).drop("packages come from the image", "list them in a recipe.");
  for (const key of ["ntpServers", "timezone"]) {
    system.get(key).drop("garboard leaves the hosts' clocks alone", "set it in a group's `scripts`.");
  }
}

/** Joins the scripts that need no other file and run on every host. */
function readScripts(list: Field): Taken | undefined {
  const parts = list.items().flatMap((script) => {
    const bash = script.get("bash");
    if (script.get("materials").isSet || script.get("role").isSet || !bash.isSet) {
      script.drop("it needs other files, or runs on some hosts only", "use a group's `files` and `scripts`.");
      return [];
    }
    if (holdsSecret("", bash.need())) {
      script.drop(MAYBE_SECRET[0], "put it in a file, and name that in the group's `scripts`.");
      return [];
    }
    script.get("name").use();
    bash.use();
    return { bash, text: `bash -c ${shellQuote(bash.need().trimEnd())}\n` };
  });
  return parts[0]?.bash.as(parts.map(({ text }) => text).join(""));
}
