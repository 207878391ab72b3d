import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { makeAgeKey } from "../support/backups.js";
import { writeTree } from "../support/images.js";
import { Lab } from "../support/lab.js";
import {
  application,
  budget,
  create,
  expectNoTwin,
  gatekeeper,
  PULLED,
  pull,
  rehearse,
  SHOP,
  storedFiles,
  writeChart,
} from "../support/rehearsal.js";
import { run, start, succeeded } from "../support/run.js";
import { imageFile, KUBECTL, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";

// Production is one control plane and two workers, with real pods, pods whose image only its nodes have, a webhook and
// a chart. Each rehearsal must leave it as it was. The tests run in order.

const WORKERS = ["w1", "w2"];
const AUDIT_LOG = "/var/log/garboard/audit.log";
const OLD_API = { name: "runtime-config", value: "admissionregistration.k8s.io/v1beta1=true" };
const lab = new Lab();
const at = (name) => join(lab.folder, name);
let untouched;

const counter = (values = {}) => ({ name: "counter", chart: at("counter"), namespace: "shop", values, wait: false });
const describe = (changes = {}, flags = []) =>
  lab.file(
    "prod",
    { image: imageFile(PREVIOUS_KUBERNETES), groups: lab.groups(["cp"], WORKERS), addons: [counter()], ...changes },
    {
      apiVersion: "kubeadm.k8s.io/v1beta4",
      kind: "ClusterConfiguration",
      apiServer: { extraArgs: [OLD_API, ...flags] },
    },
  );
const inShop = (...args) => lab.kubectl(["-n", "shop", ...args]);
const rolledOut = (name) => inShop("rollout", "status", `deployment/${name}`, "--timeout=2m");
const summary = ({ faults }) => faults.map(({ kind, step, message }) => `${kind} ${step ?? "-"} ${message}`);

async function production() {
  const pods = (await lab.get("pods", "-A")).items.map(({ metadata, status }) => [
    metadata.uid,
    status.containerStatuses?.[0].restartCount,
  ]);
  const requests = (await lab.sh("cp", `cat ${AUDIT_LOG}`))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const own = requests.filter(({ user }) => user.username === "garboard");
  return {
    pods,
    files: await storedFiles(lab),
    writes: own.filter(({ verb }) => !["get", "list"].includes(verb)).length,
    requests: own.length,
  };
}

/** Rehearses, and checks that production was read and is as it was. */
async function untouchedBy(file, ...flags) {
  untouched = await production();
  const result = await rehearse(lab, file, ...flags);
  const { requests, ...after } = await production();
  expect({ ...after, requests: untouched.requests }).toEqual(untouched);
  expect(requests).toBeGreaterThan(untouched.requests);
  return result;
}

beforeAll(async () => {
  await Promise.all([lab.up(["cp", ...WORKERS]), writeChart(lab.folder)]);
  await lab.apply(await describe());
  await pull(lab, WORKERS);
  const [gate, configuration] = await gatekeeper(lab, 2);
  const claim = {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { name: "data", namespace: "shop" },
    spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Mi" } } },
  };
  const store = application("store", {
    pod: { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "data" } }] },
  });
  await create(
    lab,
    SHOP,
    gate,
    application("web", { replicas: 2 }),
    budget("web", 1),
    application("api", { replicas: 2, image: PULLED }),
    budget("api", 1),
    claim,
    store,
  );
  for (const name of ["gate", "web", "api", "store", "counter"]) await rolledOut(name);
  await create(lab, configuration);
});
afterEach(async () => {
  await lab.garboard("rehearse", "--erase");
  await expectNoTwin(lab);
});
afterAll(() => lab.down());

test("a kept twin has production's data, reaches nothing outside, and has no credential that opens production", async () => {
  const token = {
    apiVersion: "v1",
    kind: "Secret",
    type: "kubernetes.io/service-account-token",
    metadata: { name: "old", namespace: "shop", annotations: { "kubernetes.io/service-account.name": "default" } },
  };
  await create(lab, token);
  const check = "curl -sf --max-time 20 --retry 5 --retry-all-errors http://web.shop:443/ | grep -x only-in-production";
  const result = await untouchedBy(await describe(), "--keep", "--images", "nodes", "--check", check);
  expect(result).toMatchObject({ status: 0, changes: [], faults: [], isNextPlanEmpty: true, notRehearsed: [] });
  expect(result.twin.webhooks).toEqual([{ name: "gate.example.com", mode: "real" }]);
  expect(result.twin.workloads.filter(({ standIn }) => standIn)).toEqual([
    { name: "Deployment shop/store", standIn: "volume" },
  ]);
  expect((await stat(dirname(result.kubeconfig))).mode & 0o777).toBe(0o700);
  expect(await readdir(dirname(result.kubeconfig))).not.toContain("backup");

  const twin = (...args) =>
    run(lab.network.inside(KUBECTL, "--kubeconfig", result.kubeconfig, "--cache-dir", at("twin"), ...args));
  const nodes =
    "get nodes -o jsonpath={.items[*].metadata.name},{.items[*].status.addresses},{.items[*].metadata.labels},{.items[*].spec}".split(
      " ",
    );
  expect(await twin(...nodes)).toBe(await lab.kubectl(nodes));

  const capture = start(
    lab.network.inside(
      "tcpdump",
      "-Z",
      "root",
      "--immediate-mode",
      "-U",
      "-i",
      "any",
      "-w",
      at("capture"),
      "not host 127.0.0.1",
    ),
  );
  await capture.until(/listening on/);
  const calling = (marker, port) => {
    const targets = ["cp", ...WORKERS].map((name) => lab.address(name)).concat(lab.network.gateway, "192.0.2.1");
    const calls = targets.flatMap((address) =>
      [6443, 22, port].map((to) => `echo ${marker} | timeout 2 nc ${address} ${to} &`),
    );
    return ["-n", "shop", "exec", "deployment/web", "--", "sh", "-c", `${calls.join(" ")} wait`];
  };
  await twin(...calling("from-the-twin", 9991));
  await lab.kubectl(calling("from-production", 9992));
  capture.child.kill();
  await capture.done;
  const seen = async (marker, port) => [
    (await readFile(at("capture"))).includes(marker),
    (await run(["tcpdump", "-nr", at("capture"), `port ${port}`])) !== "",
  ];
  expect(await seen("from-production", 9992)).toEqual([true, true]);
  expect(await seen("from-the-twin", 9991)).toEqual([false, false]);

  const { user } = parse(await readFile(result.kubeconfig, "utf8")).users[0];
  await writeTree(lab.folder, {
    "twin.crt": atob(user["client-certificate-data"]),
    "twin.key": atob(user["client-key-data"]),
  });
  const statusWith = (...login) =>
    run(
      lab.network.inside(
        "curl",
        "-sk",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        ...login,
        `https://${lab.address("cp")}:6443/api`,
      ),
    );
  const stored = ["-n", "shop", "get", "secret", "old", "-o", "jsonpath={.data.token}"];
  const tokens = [
    (await twin("-n", "shop", "create", "token", "default")).trim(),
    atob(await twin(...stored)),
    atob(await lab.kubectl(stored)),
  ];
  expect(await Promise.all(tokens.map((one) => statusWith("--oauth2-bearer", one)))).toEqual(["401", "401", "200"]);
  expect(await statusWith("--cert", at("twin.crt"), "--key", at("twin.key"))).toBe("401");
});

test("a damaged backup is a fault, and a twin is erased after Ctrl-C, or by the next command after a kill", async () => {
  const file = await describe();
  succeeded(await lab.garboard("etcd", "backup", "prod", "--out", at("backup.tar")));
  const bytes = await readFile(at("backup.tar"));
  bytes[bytes.length >> 1] ^= 1;
  await writeFile(at("damaged.tar"), bytes);
  const result = await untouchedBy(file, "--from", at("damaged.tar"));
  expect([result.status, summary(result)]).toEqual([2, [expect.stringMatching(/^backup .*checksum/)]]);

  for (const signal of ["SIGINT", "SIGKILL"]) {
    const running = lab.start(["rehearse", "-f", file, "--from", at("backup.tar"), "--verbose"]);
    await running.until(/claim the host: done/);
    running.child.kill(signal);
    await running.done;
    if (signal === "SIGKILL") {
      expect(await readdir(join(lab.home, "twins"))).toHaveLength(1);
      expect((await lab.garboard("list")).stderr).toContain("erased 1 twin");
    }
    await expectNoTwin(lab);
  }
});

test("an API server flag that does not exist", async () => {
  const result = await untouchedBy(
    await describe({}, [{ name: "no-such-flag", value: "1" }]),
    "--sample",
    "1",
    "--out",
    at("bad.plan"),
  );
  expect([result.status, result.apply.outcome, result.twin.leftOut.length]).toEqual([2, "failed", 1]);
  expect(result.faults).toEqual([
    expect.objectContaining({
      kind: "step",
      step: "cp/control-plane",
      log: expect.stringContaining("unknown flag: --no-such-flag"),
    }),
  ]);
  expect((await lab.garboard("apply", "--plan", at("bad.plan"))).stderr).toContain("failed its rehearsal");
});

test("a chart's value that breaks its workload, with a worker left out, from an encrypted backup", async () => {
  const { identity, recipient } = await makeAgeKey(lab.folder);
  succeeded(await lab.garboard("etcd", "backup", "prod", "--out", at("sealed.tar"), "--recipient", recipient));
  const flags = [
    "--sample",
    "1",
    "--from",
    at("sealed.tar"),
    "--identity",
    identity,
    "--current-image",
    imageFile(PREVIOUS_KUBERNETES),
  ];
  const result = await untouchedBy(await describe({ addons: [counter({ port: "eighty" })] }), ...flags);
  expect([result.status, summary(result)]).toEqual([
    2,
    expect.arrayContaining([
      expect.stringMatching(/^workload - Deployment shop\/counter was ready, and no longer is: .*exits with status 1/),
    ]),
  ]);
});

test("a budget that blocks a drain, and a webhook that fails closed with one replica", async () => {
  await create(lab, budget("api", 2));
  await inShop("scale", "deployment/gate", "--replicas=1");
  await expect.poll(async () => (await lab.get("pods", "-n", "shop", "-l", "app=gate")).items).toHaveLength(1);
  try {
    const result = await untouchedBy(await describe({ image: imageFile() }), "--report", at("report.html"));
    expect([result.status, result.apply.outcome]).toEqual([2, "stopped"]);
    expect(summary(result)).toEqual(
      expect.arrayContaining([
        expect.stringMatching(/^budget w\d\/drain the budget shop\/api blocks the drain of w/),
        expect.stringMatching(/^webhook - the webhook gate.example.com fails closed, and its only pod/),
      ]),
    );
    expect(await readFile(at("report.html"), "utf8")).toMatch(/Failed its rehearsal.*the budget shop\/api.*Timeline/s);
  } finally {
    await create(lab, budget("api", 1));
    await inShop("scale", "deployment/gate", "--replicas=2");
    await rolledOut("gate");
  }
});

test("a manifest for an API that the new version has removed", async () => {
  const spec = {
    matchConstraints: {
      resourceRules: [{ apiGroups: ["apps"], apiVersions: ["v1"], operations: ["CREATE"], resources: ["deployments"] }],
    },
    validations: [{ expression: "true" }],
  };
  await writeTree(lab.folder, {
    "policy.yaml": {
      apiVersion: "admissionregistration.k8s.io/v1beta1",
      kind: "ValidatingAdmissionPolicy",
      metadata: { name: "old" },
      spec,
    },
  });
  const addons = [counter(), { name: "policy", manifests: [at("policy.yaml")] }];
  await lab.apply(await describe({ addons }));
  try {
    const result = await untouchedBy(
      await describe({ image: imageFile(), addons, upgrade: { allowRemovedApis: true } }),
      "--sample",
      "1",
    );
    expect([result.status, summary(result)]).toEqual([
      2,
      expect.arrayContaining([
        expect.stringMatching(
          /^api - ValidatingAdmissionPolicy in admissionregistration.k8s.io\/v1beta1 is gone .* the add-on policy/,
        ),
      ]),
    ]);
  } finally {
    await lab.apply(await describe());
  }
});

test("a good upgrade passes, and its plan then passes on production", async () => {
  const file = await describe({
    image: imageFile(),
    addons: [counter({ port: 8081 })],
    upgrade: { allowRemovedApis: true },
  });
  const result = await untouchedBy(file, "--out", at("good.plan"));
  expect(result).toMatchObject({ status: 0, faults: [], apply: { outcome: "succeeded" }, isNextPlanEmpty: true });
  expect(result.twin.webhooks).toEqual([{ name: "gate.example.com", mode: "stand-in" }]);
  expect(result.apply.gaps.services.map(({ name }) => name)).toEqual(
    expect.arrayContaining(["shop/web", "shop/api", "kube-system/kube-dns"]),
  );
  // The only API server restarts.
  expect(result.apply.gaps.api).toBeGreaterThan(1000);

  const applied = await lab.garboard("apply", "--plan", at("good.plan"));
  succeeded(applied);
  expect(applied.stderr).toMatch(/this plan passed its rehearsal at .* ago/);
  expect((await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion)).toEqual(
    Array(3).fill(`v${KUBERNETES}`),
  );
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("prod: no changes\n");
});
