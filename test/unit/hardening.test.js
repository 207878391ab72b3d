import { describe, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { stampsOf } from "../../src/cluster/plan/enrolled.ts";
import { adoptionStamp } from "../../src/cluster/plan/stamps.ts";
import { ADMISSION_FILE, AUDIT_LOG, AUDIT_POLICY_FILE } from "../../src/node/hardening.ts";
import { archiveOf, planOnMachine } from "../support/bundle-archive.js";
import { problemsOf } from "../support/files.js";
import { filesSent } from "../support/sent-files.js";
import { blankFacts, bundleFor, fileOf, imageOf, keys } from "../support/world.js";

const CONFIG = "/etc/kubernetes/bootstrap";
const KUBELET_PATCH = `${CONFIG}/patches/kubeletconfiguration-default-hardening+merge.yaml`;
const FOLDERS = `${CONFIG}/private-folders`;
const SCRIPT = "/opt/garboard/scripts/permissions.sh";
const ALL = [ADMISSION_FILE, AUDIT_POLICY_FILE, KUBELET_PATCH, FOLDERS, SCRIPT];
const NEW = { defaults: 1 };

const apiFlags = (extraArgs) => ({
  apiVersion: "kubeadm.k8s.io/v1beta4",
  kind: "ClusterConfiguration",
  apiServer: { extraArgs },
});
const planeWith = (settings) => [{ address: "10.0.0.1", ...settings }];
const hardeningIn = (files) => ALL.filter((path) => path in files);

function apiServerOf(files) {
  const { apiServer } = parseAllDocuments(files[`${CONFIG}/kubeadm.yaml`].content)[1].toJS();
  const flags = Object.fromEntries(apiServer.extraArgs.map(({ name, value }) => [name, value]));
  return { flags, mounts: apiServer.extraVolumes?.map(({ hostPath }) => hostPath) };
}

test("a new cluster's nodes are hardened, and an older one's are not", async () => {
  const file = await fileOf([1], [2]);
  const [plane, worker] = [0, 1].map((group) => bundleFor(file, group, { status: NEW }));
  expect(hardeningIn(plane)).toEqual(ALL);
  expect(hardeningIn(worker)).toEqual([KUBELET_PATCH, SCRIPT]);
  expect(plane[FOLDERS].content).toBe("root /var/log/garboard\netcd /var/lib/etcd\n");
  expect(apiServerOf(plane).mounts).toEqual([`${CONFIG}/policies`, "/var/log/garboard"]);

  expect([0, 1].flatMap((group) => hardeningIn(bundleFor(file, group)))).toEqual([]);
  expect(Object.keys(apiServerOf(bundleFor(file, 0)).flags)).toEqual([
    "encryption-provider-config",
    "kubelet-certificate-authority",
  ]);
});

describe("what the file sets wins", () => {
  const policy = { files: [{ path: "/etc/audit/policy.yaml", content: "{}" }] };
  const filesOf = async (settings, flags, status = NEW) =>
    bundleFor(await fileOf(planeWith(settings), [], {}, apiFlags(flags)), 0, { status });

  test("an audit policy and a log of the user's replace garboard's, and are rotated", async () => {
    const own = { "audit-policy-file": policy.files[0].path, "audit-log-path": "/var/log/api/audit.log" };
    const files = await filesOf(policy, { ...own, "audit-log-maxage": "90" });
    expect(apiServerOf(files)).toMatchObject({
      flags: { ...own, "audit-log-maxage": "90", "audit-log-maxsize": "100" },
      mounts: [`${CONFIG}/policies`],
    });
    expect(hardeningIn(files)).not.toContain(AUDIT_POLICY_FILE);
    expect(files[FOLDERS].content).toBe("etcd /var/lib/etcd\n");
  });

  test("a policy for a webhook alone writes no log", async () => {
    const { path } = policy.files[0];
    const files = await filesOf(policy, { "audit-policy-file": path, "audit-webhook-config-file": path });
    expect(apiServerOf(files).flags).not.toHaveProperty("audit-log-path");
  });

  test("an adopted cluster's log is kept for as long as before", async () => {
    const extraArgs = [{ name: "audit-log-path", value: "/var/log/api/audit.log" }];
    const kubeadm = { cluster: { apiServer: { extraArgs } } };
    const adopted = { endpoint: "10.0.0.1:6443", hasPodRange: true, kubeadm };
    const { flags } = apiServerOf(await filesOf({}, {}, { ...NEW, adopted }));
    expect(Object.keys(flags).filter((name) => name.startsWith("audit"))).toEqual([
      "audit-policy-file",
      "audit-log-path",
    ]);
    expect(flags["audit-log-path"]).not.toBe(AUDIT_LOG);
  });

  test("a group turns seccomp off, and keeps the ciphers", async () => {
    const files = await filesOf({ kubelet: { seccompDefault: false } }, {});
    expect(Object.keys(parse(files[KUBELET_PATCH].content))).toEqual(["tlsCipherSuites"]);
  });

  test("an etcd that runs as another user, or drops capabilities, keeps its folder", async () => {
    const patched = (securityContext) => {
      const patch = JSON.stringify({ spec: { containers: [{ name: "etcd", securityContext }] } });
      return filesOf({ overrides: { etcd: { patch } } }, {});
    };
    expect(hardeningIn(await patched({ runAsUser: 1000 }))).not.toContain(SCRIPT);
    expect((await patched({ capabilities: { drop: ["ALL"] } }))[FOLDERS].content).not.toContain("etcd");
  });
});

describe("podSecurity", () => {
  const settingsIn = (text) => parse(text).plugins[0].configuration;

  test.each([
    [undefined, "privileged", "baseline"],
    [{ enforce: "baseline" }, "baseline", "baseline"],
    [{ enforce: "restricted" }, "restricted", "restricted"],
    [{ warn: "privileged" }, "privileged", "privileged"],
  ])("%j enforces %s and warns of %s", async (podSecurity, enforce, warn) => {
    const files = bundleFor(await fileOf([1], [], { podSecurity }), 0, { status: NEW });
    expect(settingsIn(files[ADMISSION_FILE].content)).toMatchObject({
      defaults: { enforce, warn },
      exemptions: { namespaces: ["kube-system"] },
    });
  });

  test("works on an older cluster, and brings nothing else", async () => {
    const files = bundleFor(await fileOf([1], [], { podSecurity: { enforce: "baseline" } }), 0);
    expect(hardeningIn(files)).toEqual([ADMISSION_FILE]);
    expect(apiServerOf(files).flags).not.toHaveProperty("profiling");
  });

  test.each([
    ["admission-control-config-file", "/etc/admission.yaml"],
    ["disable-admission-plugins", "DefaultStorageClass,PodSecurity"],
  ])("is refused beside --%s, with its line", async (flag, value) => {
    const plane = planeWith({ files: [{ path: "/etc/admission.yaml", content: "{}" }] });
    const file = await fileOf(plane, [], { podSecurity: { enforce: "baseline" } }, apiFlags({ [flag]: value }));
    expect(await problemsOf((async () => bundleFor(file, 0))())).toMatchObject([
      { message: `h1: with this --${flag}, spec.podSecurity would have no effect`, at: { line: expect.any(Number) } },
    ]);
  });

  test("takes adopted control planes over, and reaches enrolled ones through a new bundle", async () => {
    const podSecurity = { enforce: "baseline", exempt: ["secrets-store"] };
    const [before, after] = [await fileOf([1], [2]), await fileOf([1], [2], { podSecurity })];
    const [variant] = imageOf().variants;
    const stamps = ({ cluster }, index) => {
      const group = cluster.spec.groups[index];
      const input = { cluster, status: {}, keys, content: { files: new Map() }, controlPlanes: [] };
      const adopted = adoptionStamp({ ...input, variant, node: group, settings: group });
      return [adopted, stampsOf({ ...input, group, variants: [variant] })["garboard/settings"]];
    };
    expect(new Set([...stamps(before, 0), ...stamps(after, 0)]).size).toBe(4);
    expect(stamps(after, 1)).toEqual(stamps(before, 1));

    const enrolled = await planOnMachine(archiveOf(after, 0, { status: NEW }), blankFacts("10.0.0.9"));
    const sent = await filesSent(enrolled, "h9");
    expect(hardeningIn(sent)).toEqual(ALL);
    expect(settingsIn(sent[ADMISSION_FILE]).exemptions.namespaces).toEqual(["kube-system", "secrets-store"]);
  });
});
