import { randomBytes } from "node:crypto";
import { cp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes, running } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { NEW_SINCE_LAST_RELEASE, processes, released } from "../support/released.js";
import { succeeded } from "../support/run.js";
import { resealed } from "../support/state.js";
import { checkColleague } from "../support/team.js";
import { BUSYBOX } from "../support/workload.js";

// The last release made this cluster of a control plane and two workers. Its operators change their minds, and keep
// old copies. The tests run in order.

const lab = new Lab();
const ENCRYPTION = "/etc/kubernetes/pki/encryption.yaml";
const state = join(lab.home, "state");

function describe(workers = ["w1", "w2"], { files, ...spec } = {}) {
  const [control, group] = lab.groups(["cp"], workers);
  return lab.file("prod", { groups: [control, { ...group, files }], ...spec });
}

const plan = async (file, ...flags) => lab.garboard("plan", "-f", await file, ...flags);
const apply = async (file, ...flags) => lab.garboard("apply", "--yes", "-f", await file, ...flags);
const status = async (...flags) => JSON.parse((await lab.garboard("status", "prod", "-o", "json", ...flags)).stdout);
const create = (...items) =>
  lab.kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));
const refusal = (text) => ({ status: 1, stderr: expect.stringMatching(text) });

function pod(name, volume) {
  const container = { name, image: BUSYBOX, command: ["sleep", "9999"], volumeMounts: [{ name, mountPath: "/data" }] };
  const spec = { nodeName: "w2", terminationGracePeriodSeconds: 0, containers: [container] };
  const metadata = { name, labels: { app: name } };
  return { apiVersion: "v1", kind: "Pod", metadata, spec: { ...spec, volumes: [{ name, ...volume }] } };
}

beforeAll(async () => {
  await lab.up(["cp", "w1", "w2"]);
  await released(lab, "apply", "--yes", "-f", await describe());
});
afterAll(() => lab.down());

test("a cluster of the last release's is taken up with its workloads running, and the next plan is empty", async () => {
  const nodes = ["cp", "w1", "w2"];
  await lab.connect("prod");
  await create(pod("steady", { emptyDir: {} }));
  await lab.kubectl(["wait", "pod/steady", "--for=condition=Ready"]);
  expect(await status()).toMatchObject({ healthy: true });
  const before = await Promise.all(nodes.map((name) => processes(lab, name)));
  expect(before[2]).toContain("sleep");

  const { changes } = JSON.parse(succeeded(await apply(describe(), "-o", "json")));
  const reasons = [...new Set(changes.flatMap((change) => change.reasons))];
  expect(reasons.map((reason) => reason.replace(/\/\S+\//, "")).sort()).toEqual(NEW_SINCE_LAST_RELEASE.toSorted());
  expect(changes.flatMap(({ effect }) => effect ?? [])).toEqual([]);
  expect(await Promise.all(nodes.map((name) => processes(lab, name)))).toEqual(before);
  expect(await plan(describe())).toMatchObject({ status: 0, stdout: "prod: no changes\n" });
  await lab.kubectl(["delete", "pod/steady"]);
});

test("a removal that is interrupted in its drain is no healthy cluster, and taking it back is an uncordon", async () => {
  await create(pod("cache", { emptyDir: {} }));
  await lab.kubectl(["create", "poddisruptionbudget", "cache", "--selector=app=cache", "--min-available=1"]);
  await lab.kubectl(["wait", "pod/cache", "--for=condition=Ready"]);
  await lab.kubectl(["exec", "cache", "--", "sh", "-c", "echo warm >/data/file"]);
  const before = await running(lab, "w2");

  const removal = lab.start(["apply", "--yes", "--verbose", "-f", await describe(["w1"])]);
  await removal.until(/waiting for the disruption budget/);
  removal.child.kill("SIGINT");
  expect((await removal.done).stderr).toContain("pods that lose their emptyDir data: default/cache");
  expect(await status()).toMatchObject({ healthy: false, faults: [{ cause: "cordoned", host: "w2" }] });

  const { changes } = JSON.parse(succeeded(await apply(describe(), "-o", "json")));
  expect(changes).toMatchObject([{ subject: "w2", reasons: ["let pods back on"] }]);
  expect((await lab.get("node", "w2")).spec.unschedulable).toBeUndefined();
  expect(await lab.kubectl(["exec", "cache", "--", "cat", "/data/file"])).toBe("warm\n");
  expect(await running(lab, "w2")).toBe(before);
  await lab.kubectl(["delete", "poddisruptionbudget/cache", "pod/cache"]);
});

test("a plan names the volumes that a removal strands, which --yes does not cover and deletionProtection forbids", async () => {
  await lab.sh("w2", "mkdir -p /data/pv");
  const [accessModes, size] = [["ReadWriteOnce"], { storage: "1Mi" }];
  const matchExpressions = [{ key: "kubernetes.io/hostname", operator: "In", values: ["w2"] }];
  const nodeAffinity = { required: { nodeSelectorTerms: [{ matchExpressions }] } };
  const object = (kind, name, spec) => ({ apiVersion: "v1", kind, metadata: { name }, spec: { accessModes, ...spec } });
  await create(
    object("PersistentVolume", "disk", { capacity: size, local: { path: "/data/pv" }, nodeAffinity }),
    object("PersistentVolumeClaim", "db", { resources: { requests: size }, volumeName: "disk" }),
  );
  await lab.kubectl(["wait", "pv/disk", "--for=jsonpath={.status.phase}=Bound"]);

  const shown = expect.stringContaining("strand volumes that no other node has: disk (claim default/db)");
  expect(await plan(describe(["w1"]))).toMatchObject({ status: 2, stdout: shown });
  expect(await apply(describe(["w1"]))).toMatchObject(refusal("add --strand-volumes disk"));
  const { stderr } = await apply(describe([], { deletionProtection: true }), "--strand-volumes", "disk");
  expect(stderr).toMatch(/strand bound volumes, and the cluster has deletionProtection: disk.*would leave no worker/s);
  expect((await lab.get("node", "w2")).spec.unschedulable).toBeUndefined();
});

test("a pipeline can tell that a worker which is off has missed a change", async () => {
  await lab.powerOffLongAgo("w2");
  const files = [{ path: "/etc/motd.d/note", content: "new\n" }];
  for (let run = 0; run < 2; run++) {
    const { status, stdout } = await apply(describe(undefined, { files }), "--wait", "0");
    expect([status, stdout]).toEqual([2, expect.stringContaining("the file has not been applied to w2")]);
  }
  const { status, stdout } = await plan(describe(undefined, { files }), "--wait", "0");
  expect([status, stdout]).toEqual([2, expect.stringMatching(/^prod: not healthy.*w2 \(/s)]);
});

test("a worker that was removed while it was off cannot come back, until the file lists it again", async () => {
  succeeded(await apply(describe(["w1"]), "--strand-volumes", "disk", "--wait", "0"));
  await lab.powerOn("w2");
  const journal = () => lab.sh("w2", "journalctl -b -u kubelet -o cat");
  await expect.poll(journal).toContain("This host was removed from its cluster");
  // Admission stops a kubelet that does not ask first.
  await lab.sh("w2", "rm /etc/systemd/system/kubelet.service.d/05-*; systemctl daemon-reload; systemctl start kubelet");
  await expect.poll(journal).toMatch(/Unable to register node.*host-was-removed/);
  expect(await readyNodes(lab)).toEqual(["cp", "w1"]);
  expect(await plan(describe(["w1"]))).toMatchObject({ status: 0 });

  expect((await apply(describe())).stderr).toMatch(/reset it first.*let it register again/s);
  expect(await readyNodes(lab)).toEqual(["cp", "w1", "w2"]);
  expect((await lab.get("validatingwebhookconfigurations")).items).toEqual([]);
});

test("a colleague's commands work from their own checkout, and without one say what is missing", async () => {
  await checkColleague(lab, await describe());
  succeeded(await apply(describe()));
});

test("an older copy of the state is refused, even after a change that touched no host", async () => {
  const copy = join(lab.folder, "copy");
  await cp(state, copy, { recursive: true });
  succeeded(await apply(describe(undefined, { deletionProtection: true })));
  const older = refusal(/this state of prod is older than the cluster.*garboard state refresh prod/s);
  expect(await apply(describe(), "--state", copy)).toMatchObject(older);
  expect(await lab.garboard("delete", "prod", "--yes", "--state", copy)).toMatchObject(older);
  expect(await status("--state", copy)).toMatchObject({ verdict: "unknown", faults: [{ cause: "state" }] });
  succeeded(await apply(describe()));
});

test("a key that the operator added to encryption.yaml is never dropped, and state refresh keeps it", async () => {
  const entry = `          - name: key-2\n            secret: ${randomBytes(32).toString("base64")}\n`;
  const original = await lab.sh("cp", `cat ${ENCRYPTION}`);
  const edited = original.replace(
    /^( *)- name: key-1\n/m,
    (line, indent) => entry.replaceAll(" ".repeat(10), indent) + line,
  );
  expect(edited).toContain("key-2");
  await lab.sh("cp", `printf %s "$1" >${ENCRYPTION}`, edited);
  expect(await apply(describe())).toMatchObject(refusal(/encryption\.yaml\): it was changed on the host/));
  const replaced = await readFile(join(state, "prod/keys.json"), "utf8");
  succeeded(await lab.garboard("state", "refresh", "prod", "--yes"));
  expect(await readFile(join(state, "prod/keys-1.json"), "utf8")).toBe(replaced);
  succeeded(await apply(describe()));
  expect(await lab.sh("cp", `cat ${ENCRYPTION}`)).toBe(edited);
});

test("one changed character in keys.json is damage, with or without a checksum", async () => {
  const path = join(state, "prod/keys.json");
  const text = await readFile(path, "utf8");
  const { checksum, encryptionConfig, ...keys } = JSON.parse(text);
  const changed = { ...keys, encryption: keys.encryption.replace(/^./, (first) => (first === "A" ? "B" : "A")) };
  await writeFile(path, JSON.stringify({ checksum, encryptionConfig, ...changed }));
  expect(await plan(describe())).toMatchObject(refusal(/keys\.json .* is damaged: it does not match its checksum/));
  await writeFile(path, resealed(changed));
  expect(await plan(describe())).toMatchObject(refusal(/encryption\.yaml\): the state is damaged/));
  await writeFile(path, text);
});

if (process.env.GARBOARD_SOAK) {
  test("a worker whose address has changed is a fault and a refusal, and the refusal's cure works", async () => {
    const moved = "10.77.0.99";
    await lab.trustPort("w2", 22, moved);
    await lab.sh("w2", 'ip address del "$1/16" dev eth0; ip address add "$2/16" dev eth0', lab.address("w2"), moved);
    await lab.sh("w2", "ip route add default via 10.77.0.1");
    const there = () => describe(["w1", { address: moved }]);
    expect(await apply(there(), "--wait", "0")).toMatchObject(refusal("w2 .* no longer has its node's address"));
    expect(await status()).toMatchObject({ healthy: false });

    succeeded(await apply(describe(["w1"]), "--strand-volumes", "disk", "--wait", "0"));
    succeeded(await apply(there()));
    expect((await lab.get("node", "w2")).status.addresses[0].address).toBe(moved);
    await create(pod("moved", { emptyDir: {} }));
    await lab.kubectl(["wait", "pod/moved", "--for=condition=Ready"]);
    expect(await lab.kubectl(["exec", "moved", "--", "hostname"])).toBe("moved\n");
  });

  test("a copy from before a rotation cannot undo it, and state refresh brings the copy up to date", async () => {
    const [copy, file] = [join(lab.folder, "before-rotation"), join(lab.folder, "prod.yaml")];
    await cp(state, copy, { recursive: true });
    succeeded(await lab.garboard("certs", "rotate-ca", "prod", "--yes"));
    expect(await apply(file, "--state", copy)).toMatchObject(refusal("is older than the cluster"));
    await expect(lab.get("nodes")).rejects.toThrow(/unknown authority/);
    succeeded(await lab.garboard("state", "refresh", "prod", "--yes", "--state", copy));
    expect(await plan(file, "--state", copy)).toMatchObject({ status: 0 });
    expect(await plan(file)).toMatchObject(refusal("is older than the cluster"));
  });
}
