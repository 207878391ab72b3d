import "./mocks.js";
import { expect, test } from "vitest";
import { COREDNS } from "../../src/cluster/system-objects/paths.ts";
import { apply, diagnose, history, plan, status } from "../../src/index.ts";
import { write } from "../support/files.js";
import { running } from "./operator.js";

const LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
const node = ({ objects }) => objects.all["/api/v1/nodes/h6"];

test.each([
  ["nothing", () => {}, []],
  ["a host that is off", ({ hosts }) => Object.assign(hosts[5], { isUp: false }), ["unreachable"]],
  [
    "a node under pressure",
    (site) => node(site).status.conditions.push({ type: "DiskPressure", status: "True" }),
    ["node"],
  ],
  ["a node that its owner has cordoned", (site) => Object.assign(node(site).spec, { unschedulable: true }), []],
  ["no DNS", ({ objects }) => Object.assign(objects.all[COREDNS], { status: {} }), ["pod"]],
  [
    "no leader",
    ({ objects }) => Object.assign(objects.all, { [LEASE]: { spec: { renewTime: "2020-01-01" } } }),
    ["component"],
  ],
  ["one API server of three", ({ hosts }) => Object.assign(hosts[1], { apiRuns: false }), ["component"]],
])("status, diagnose, plan and apply agree about %s", async (_, spoil, causes) => {
  const operator = await running([1, 2, 3], [6]);
  spoil(operator.site);
  const [seen, planned, applied] = [await operator.run(status), await operator.run(plan), await operator.run(apply)];
  const errors = (await operator.run(diagnose)).findings.filter(({ level }) => level === "error");
  for (const faults of [seen.faults, planned.faults, applied.faults, errors]) {
    expect(faults.map(({ cause }) => cause)).toEqual(causes);
  }
  expect(seen.verdict).toBe(causes.length > 0 ? "degraded" : "healthy");
  expect(applied.converged).toBe(causes.every((cause) => cause === "unreachable"));
});

test("a host that is off stays pending for as long as it lacks a change, even to a file's content alone", async () => {
  const operator = await running([1], [6, 7]);
  const more = { workers: { files: [{ path: "/etc/note", from: "note" }] } };
  write("one", "note", operator.folder);
  await operator.edit([1], [6, 7], more).run(apply);
  operator.host(7).isUp = false;
  expect(await operator.run(apply)).toMatchObject({ pending: [], converged: true });
  write("two", "note", operator.folder);
  for (let run = 0; run < 2; run++)
    expect(await operator.run(apply)).toMatchObject({ pending: ["h7"], converged: false });
  operator.host(7).isUp = true;
  expect(await operator.run(apply)).toMatchObject({ pending: [], faults: [], converged: true });
  expect(await operator.run(history)).toHaveLength(3);
});

test("a file that was given its new content by hand still restarts what reads it", async () => {
  const operator = await running([1], [6]);
  operator.host(6).list.find(({ path }) => path === "/etc/containerd/config.toml").installed = "earlier";
  expect((await operator.run(apply)).changes).toMatchObject([
    {
      subject: "h6",
      reasons: ["/etc/containerd/config.toml has its new content already"],
      effect: "restarts containerd",
    },
  ]);
  expect((await operator.run(plan)).changes).toEqual([]);
});

test("a cluster that cannot be reached from here is not called down", async () => {
  const operator = await running([1], [6]);
  operator.host(1).apiRuns = false;
  expect((await operator.run(status)).verdict).toBe("down");
  operator.host(1).isUp = false;
  expect((await operator.run(status)).verdict).toBe("unknown");
});
