import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { Lab } from "../support/lab.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";

// One host, whose CoreDNS and kube-proxy an operator edits. The tests run in order.

const METRICS = { metricsBindAddress: "0.0.0.0:10249" };
const lab = new Lab();
const system = (...args) => lab.kubectl(["--namespace", "kube-system", ...args]);
const get = (...args) => lab.get("--namespace", "kube-system", ...args);
const patch = (kind, name, body) => system("patch", kind, name, "--patch", JSON.stringify(body));
const proxyConfig = async () => parse((await get("configmap", "kube-proxy")).data["config.conf"]);
const rules = () => lab.sh("cp", "PATH=$PATH:/opt/garboard/bin iptables-save -t nat | grep -c KUBE-SVC- || true");

function describe(version, proxy, cluster = {}) {
  return lab.file(
    "one",
    { image: imageFile(version), groups: lab.groups(["cp"]).slice(0, 1) },
    { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", ...proxy },
    { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", ...cluster },
  );
}

beforeAll(async () => {
  await lab.up(["cp"]);
  await lab.apply(await describe(PREVIOUS_KUBERNETES, METRICS));
});
afterAll(() => lab.down());

test("turned off, kube-proxy goes with its rules and CoreDNS with its Service; turned on, they come back", async () => {
  expect(await rules()).not.toBe("0\n");
  const off = await describe(PREVIOUS_KUBERNETES, {}, { dns: { disabled: true }, proxy: { disabled: true } });
  expect((await lab.garboard("plan", "-f", off)).stdout).toMatch(/remove kube-proxy.*remove CoreDNS/s);
  await lab.apply(off);
  expect(await system("get", "daemonsets,deployments,services", "-o", "name")).toBe("");
  expect(await rules()).toBe("0\n");
  expect((await lab.garboard("plan", "-f", off)).stdout).toBe("one: no changes\n");

  await lab.apply(await describe(PREVIOUS_KUBERNETES, METRICS));
  expect(await rules()).not.toBe("0\n");
  expect((await get("deployment", "coredns")).status.availableReplicas).toBe(2);
});

test("an upgrade keeps what the operator changed, and a setting that leaves the file goes", async () => {
  await system("set", "resources", "deployment/coredns", "--limits=memory=300Mi");
  await system("set", "env", "daemonset/kube-proxy", "SITE=north");
  const Corefile = (await get("configmap", "coredns")).data.Corefile.replace("/etc/resolv.conf", lab.address("cp"));
  await patch("configmap", "coredns", { data: { Corefile, "site.db": "kept" } });
  await patch("service", "kube-dns", { metadata: { annotations: { site: "north" } } });
  const edited = await proxyConfig();
  edited.iptables.syncPeriod = "45s";
  await patch("configmap", "kube-proxy", { data: { "config.conf": stringify(edited) } });
  // An earlier release did not note which settings it had given.
  await patch("configmap", "garboard", { data: { "kube-proxy-settings": null } });
  await system("delete", "rolebinding", "kube-proxy");

  const file = await describe(KUBERNETES, { iptables: { minSyncPeriod: "2s" } });
  await lab.apply(file);
  expect((await get("deployment", "coredns")).spec.template.spec.containers[0].resources.limits.memory).toBe("300Mi");
  expect((await get("configmap", "coredns")).data).toEqual({ Corefile, "site.db": "kept" });
  expect((await get("service", "kube-dns")).metadata.annotations.site).toBe("north");
  expect(await get("rolebinding", "kube-proxy")).toHaveProperty("roleRef");
  expect((await get("pods", "-l", "k8s-app=kube-proxy")).items.map(({ spec }) => spec.containers[0])).toMatchObject([
    { image: expect.stringContaining(KUBERNETES), env: expect.arrayContaining([{ name: "SITE", value: "north" }]) },
  ]);
  expect(await proxyConfig()).toMatchObject({
    metricsBindAddress: "",
    iptables: { syncPeriod: "45s", minSyncPeriod: "2s" },
  });
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("one: no changes\n");
});
