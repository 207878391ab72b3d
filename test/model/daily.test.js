import "./mocks.js";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { apply, applyPlan, diagnose, plan, reboot, savePlan } from "../../src/index.ts";
import { problemsOf, write } from "../support/files.js";
import { run } from "../support/run.js";
import { Operator, running } from "./operator.js";

// Saved plans, reboots and diagnoses, against the model of the hosts. test/soak/newcomer.test.js has them on real ones.

describe("a saved plan", () => {
  test("creates what it showed, from the file that it names, and only once", async () => {
    const operator = new Operator().edit([1], [6]);
    const { changes } = await operator.run(savePlan);
    expect(operator.site.documents.size).toBe(0);
    expect(JSON.parse(readFileSync(operator.out, "utf8"))).toMatchObject({
      format: 1,
      changes: JSON.parse(JSON.stringify(changes)),
    });
    expect((await operator.run(applyPlan, { file: undefined, yes: false })).changes).toEqual(changes);
    expect((await operator.run(plan)).changes).toEqual([]);
    await expect(operator.run(applyPlan)).rejects.toThrow("the cluster's state differs");
  });

  const workers = { files: [{ path: "/etc/token", from: "token", mode: "0600" }] };
  const more = { spec: { ssh: { password: "open-sesame" } }, workers };
  test.each([
    ["the cluster file", (it) => it.edit([1], [6, 7], { ...more, spec: { ssh: { password: "other" } } })],
    ["the cluster file", (it) => write("another-token", "token", it.folder)],
    ["a host or a Node", (it) => it.host(7).reinstall()],
    ["a host or a Node", (it) => it.host(6).dirty("kubelet")],
    ["a host or a Node", (it) => Object.assign(it.host(6), { isUp: false })],
    ["the list of changes", (it) => writeFileSync(it.out, readFileSync(it.out, "utf8").replace("join", "skip"))],
  ])("holds no secret, and is refused once %s differs (%#)", async (what, disturb) => {
    const operator = new Operator();
    write("private-token", "token", operator.folder);
    await operator.edit([1], [6], more).run(apply);
    await operator.edit([1], [6, 7], more).run(savePlan);
    expect(readFileSync(operator.out, "utf8")).not.toMatch(/open-sesame|private-token|PRIVATE KEY/);
    expect(statSync(operator.out).mode & 0o777).toBe(0o600);
    disturb(operator);
    await expect(operator.run(applyPlan)).rejects.toThrow(new RegExp(`out of date: ${what}.*nothing was changed`));
    expect(operator.site.changes).toBe(0);
  });

  test("of another format, or a file that is none, is refused, and it never replaces the cluster file", async () => {
    const operator = new Operator().edit([1]);
    await expect(operator.run(applyPlan, { plan: operator.file })).rejects.toThrow("not a saved plan");
    await expect(operator.run(applyPlan, { plan: write('{"kind": "Plan", "format": 2}') })).rejects.toThrow("format 2");
    await expect(operator.run(savePlan, { out: operator.file })).rejects.toThrow("is the cluster file");
  });
});

describe("reboot", () => {
  test("killed anywhere and run again, it takes each node down once, drained, and never two together", async () => {
    const operator = await running([1, 2, 3], [6, 7]);
    const { site } = operator;
    let kills = 0;
    for (let killAt = 1; ; killAt += 0.5) {
      site.rebooted = [];
      const outcome = await operator.run(reboot, { killAt }).catch((error) => error.message);
      if (outcome === "killed") {
        kills++;
        // After its very last change, nothing is left to finish.
        if (site.documents.has("reboot.json") || site.rebooted.length === 0) await operator.run(reboot);
      } else expect(outcome.rebooted).toEqual(["h1", "h2", "h3", "h6", "h7"]);
      expect([killAt, site.rebooted, site.violations]).toEqual([killAt, ["h1", "h2", "h3", "h6", "h7"], []]);
      expect(site.objects.nodes().filter(({ spec }) => spec.unschedulable)).toEqual([]);
      expect(site.documents.has("reboot.json")).toBe(false);
      if (outcome !== "killed") break;
    }
    expect(kills).toBeGreaterThan(50);
  });

  test("with a member down it refuses another control plane, and still reboots workers", async () => {
    const operator = await running([1, 2, 3], [6]);
    operator.host(3).isUp = false;
    expect(await problemsOf(operator.run(reboot))).toMatchObject([{ message: "h3 (10.0.0.3): cannot connect" }]);
    const [problem] = await problemsOf(operator.run(reboot, { nodes: ["h1"] }));
    expect(problem.message).toContain("etcd would lose quorum, because the member on h3 is down");
    await operator.run(reboot, { groups: ["workers"] });
    expect(operator.site.rebooted).toEqual(["h6"]);
  });

  test("a member that fails during the drain stops the reboot", async () => {
    const operator = await running([1, 2, 3]);
    const options = operator.site.begin.bind(operator.site);
    operator.site.begin = (...args) => {
      const { onEvent, ...rest } = options(...args);
      const watch = (event) => {
        if (event.type === "step-done" && event.step.id === "h1/drain") operator.host(2).etcdRuns = false;
        onEvent(event);
      };
      return { ...rest, onEvent: watch };
    };
    await expect(operator.run(reboot)).rejects.toThrow("stuck");
    expect(operator.site.rebooted).toEqual([]);
  });

  test("a node that somebody else has cordoned stays so, and a control plane that is ailing goes first", async () => {
    const operator = await running([1, 2, 3], [6]);
    const { spec } = operator.site.objects.all["/api/v1/nodes/h6"];
    spec.unschedulable = true;
    operator.host(3).etcdRuns = false;
    expect((await operator.run(reboot)).rebooted).toEqual(["h3", "h1", "h2", "h6"]);
    expect([spec.unschedulable, operator.site.violations]).toEqual([true, []]);
  });
});

describe("diagnose", () => {
  const causes = async (operator) => (await operator.run(diagnose)).findings.map(({ cause, host }) => [cause, host]);

  test("finds nothing in a sound cluster, and otherwise puts the cause before what follows from it", async () => {
    const operator = await running([1, 2, 3], [6]);
    expect(await causes(operator)).toEqual([]);
    operator.host(6).units.delete("containerd");
    operator.host(6).units.delete("kubelet");
    operator.host(3).data = undefined;
    expect(await causes(operator)).toEqual([
      ["etcd-data", "h3"],
      ["service", "h6"],
    ]);
    operator.host(2).isUp = false;
    expect(await causes(operator)).toEqual([
      ["unreachable", "h2"],
      ["etcd-data", "h3"],
      ["service", "h6"],
      ["etcd-majority", undefined],
      ["component", "h1"],
    ]);
  });

  test("the archive has no secret of the state or the file, even if a log repeats them all", async () => {
    const operator = new Operator();
    write("from-a-private-file\n", "token", operator.folder);
    const files = [
      { path: "/etc/a", from: "token", mode: "0600" },
      { path: "/etc/b", content: "written-in-the-file", mode: "0640" },
    ];
    const spec = { ssh: { password: 'pass "word"', sudoPassword: "q7" }, proxy: { http: "http://u:proxy-word@p:1" } };
    await operator.edit([1], [6], { spec, workers: { files } }).run(apply);
    const keys = JSON.parse(operator.site.documents.get("keys.json"));
    const pems = [keys.ca.key, keys.etcdCa.key, keys.frontProxyCa.key, keys.serviceAccount.privateKey];
    const secrets = [
      ...pems.flatMap((pem) => [
        btoa(pem),
        ...pem.split("\n").filter((line) => line.length > 20 && !line.startsWith("-")),
      ]),
      ...[
        keys.encryption,
        'pass "word"',
        'pass \\"word\\"',
        "proxy-word",
        "from-a-private-file",
        "written-in-the-file",
      ],
      ...["abcdef.0123456789abcdef", "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln", "--oidc-client-secret=hush"],
    ];
    operator.site.journal = ["sudo got q7!", ...secrets.map((secret) => `error: saw ${secret}`)];
    operator.host(6).units.delete("kubelet");

    const { archive, findings } = await operator.run(diagnose);
    const all = (await run(["tar", "-xzOf", archive])) + JSON.stringify(findings);
    expect(all.match(/error: saw .*\*{8}/g).length).toBeGreaterThan(secrets.length);
    expect([...secrets, "got q7"].filter((secret) => all.includes(secret))).toEqual([]);
    expect(statSync(archive).mode & 0o777).toBe(0o600);
  });
});
