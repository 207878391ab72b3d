import { expect, test } from "vitest";
import { parseConfinement } from "../../src/host/confinement.ts";
import { bundleFor, fileOf, imageOf, planFor, refusals } from "../support/world.js";

const RHEL = { os: { id: "rocky", like: ["rhel"], version: "9.6", name: "Rocky 9.6" }, selinux: "enforcing" };
const WITH_PACKAGE = { ...RHEL, selinuxPolicy: "container-selinux" };
const DEBIAN = { selinux: "enforcing", selinuxPolicy: "reference" };
const MODULE = "/etc/selinux/garboard.cil";
const PATCH = "/etc/kubernetes/bootstrap/patches/etcd-selinux+strategic.yaml";

const filesOf = async (profile, defaults) => bundleFor(await fileOf([1]), 0, { profile, status: { defaults } });
const labelsPods = (files) => files["/etc/containerd/config.toml"].content.includes("enable_selinux = true");

test.each([
  [{}, {}],
  [{ selinux: ["0"] }, { selinux: "permissive" }],
  [{ selinux: ["1"], "selinux-context": ["object_r:spc_user_t"] }, DEBIAN],
  [
    { selinux: ["1"], "selinux-context": ["system_r:container_runtime_t"] },
    { selinux: "enforcing", selinuxPolicy: "container-selinux" },
  ],
  [{ apparmor: ["no-parser"] }, { apparmor: "no-parser" }],
  [{ container: ["yes"], selinux: ["1"], apparmor: ["ready"] }, {}],
])("the facts %j mean %j", (lines, expected) => {
  expect(parseConfinement((key) => lines[key] ?? [])).toEqual(expected);
});

test("RHEL's policy confines pods as it is, and static pods keep their access to the host", async () => {
  const files = await filesOf(WITH_PACKAGE, 1);
  expect(labelsPods(files)).toBe(true);
  expect(files[PATCH].content).toContain("spc_t");
  expect(files[MODULE]).toBeUndefined();
  expect(files["/etc/systemd/system/containerd.service"].content).not.toContain("SELinuxContext");
});

test("the reference policy gets a module, which is loaded before any unit enters its domain", async () => {
  const files = await filesOf(DEBIAN, 1);
  const unit = (name) => files[`/etc/systemd/system/${name}.service`].content;
  expect(files[MODULE].restarts).toEqual(["system"]);
  expect(unit("garboard-system")).toContain("selinux.sh");
  expect(unit("garboard-system")).not.toContain("SELinuxContext");
  for (const name of ["containerd", "kubelet"]) expect(unit(name)).toMatch(/After=.*garboard-system.*SELinuxContext/s);
});

test("going from permissive to enforcing changes no file", async () => {
  expect(await filesOf({ ...DEBIAN, selinux: "permissive" }, 1)).toEqual(await filesOf(DEBIAN, 1));
});

test("a cluster with older defaults keeps its pods unconfined", async () => {
  expect(await filesOf(DEBIAN, undefined)).toEqual(await filesOf({}, undefined));
});

test("an enforcing host is refused only where its pods would not be confined", async () => {
  const plan = async (facts, spec) => planFor(await fileOf([1], [], spec), { hosts: { 1: facts } });
  await expect(plan(RHEL, { defaults: 1 })).rejects.toMatchObject({
    problems: [{ hint: expect.stringContaining("dnf install container-selinux") }],
  });
  expect(await refusals(plan(WITH_PACKAGE, { defaults: 0 }))).toEqual([expect.stringContaining("does not confine")]);
  expect((await plan(WITH_PACKAGE, { defaults: 1 })).steps).not.toEqual([]);
});

test.each([
  ["6.17.0-5-generic", "1.7.24~ds1-6", true],
  ["7.0.0-3-generic", "2.0.14", true],
  ["6.17.0-5-generic", "2.3.7", false],
  ["6.17.0-5-generic", "1.7.36", false],
  ["6.8.0-45-generic", "1.7.24~ds1-6", false],
])("with AppArmor on kernel %s, containerd %s is refused: %s", async (kernel, version, isRefused) => {
  const image = imageOf();
  image.variants[0].components = [{ name: "containerd", version }];
  const plan = planFor(await fileOf([1]), { image, hosts: { 1: { kernel, apparmor: "ready" } } });
  if (isRefused) expect(await refusals(plan)).toEqual([expect.stringContaining("denies pods Unix sockets")]);
  else expect((await plan).steps).not.toEqual([]);
});
