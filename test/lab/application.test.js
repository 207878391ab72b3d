import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { openImage } from "../../dist/image/image.js";
import { curl } from "../support/curl.js";
import { Lab } from "../support/lab.js";
import { budget, expectNoTwin, rehearse, storedFiles } from "../support/rehearsal.js";
import { run, start, succeeded } from "../support/run.js";
import { buildStock, imageFile, KUBERNETES, unpack } from "../support/setup.js";
import { BUSYBOX } from "../support/workload.js";

// An ordinary chart on the one-node local cluster that `init` describes. The lab's closed network stands in for the
// user's machine. The tests run in order.

const lab = new Lab();
const at = (name) => join(lab.folder, name);
const BOOK = "Guestbook\nfirst\nsecond\n";
let cluster;
let address;

const byService = (...args) => curl(lab, ...args, `http://${address}:8080/`);
const byIngress = (...args) =>
  curl(
    lab,
    ...args,
    "--cacert",
    at("tls.crt"),
    "--resolve",
    `guestbook.test:443:${address}`,
    "https://guestbook.test/",
  );
/** A write cannot be tried again, so it gets more time. */
const writing = (entry) => ["--max-time", "60", "--data", entry];
const inPod = (pod, script) => lab.kubectl(["exec", pod, "--", "sh", "-ec", script]);

beforeAll(async () => {
  const { layers } = (await openImage(imageFile())).variants[0];
  const helm = layers.find(({ name }) => name === "helm");
  await Promise.all([buildStock(KUBERNETES), lab.up([]).then(() => unpack(helm, at("helm")))]);
  const choices = ["--provider", "local", "--kubernetes", KUBERNETES, "--workers", "0", "--out", at("cluster.yaml")];
  cluster = parse(JSON.parse(succeeded(await lab.garboard("init", ...choices, "-o", "json"))).yaml);
  await lab.apply(at("cluster.yaml"));
});
afterEach(async ({ task }) => {
  if (task.result.state !== "fail") return;
  console.log(await lab.kubectl(["get", "-A", "pods,services,ingresses,pvc,events"]).catch(String));
  console.log(await lab.kubectl(["logs", "-n", "kube-system", "deployment/traefik", "--tail=20"]).catch(String));
});
afterAll(async () => {
  await lab.garboard("delete", "demo", "--yes");
  await lab.down();
});

test("the chart installs unchanged, and answers through its Service and its Ingress", async () => {
  const install = ["install", "book", "examples/guestbook", `--set=image=${BUSYBOX}`, "--wait", "--timeout=3m"];
  await Promise.all([
    run(lab.network.inside(at("helm/opt/garboard/bin/helm"), "--kubeconfig", lab.kubeconfig, ...install), {
      env: { HOME: lab.folder },
    }),
    lab.kubectl(["run", "visitor", `--image=${BUSYBOX}`, "--", "sleep", "9999"]),
  ]);
  address = (await lab.get("service", "book")).status.loadBalancer.ingress[0].ip;
  await writeFile(at("tls.crt"), atob((await lab.get("secret", "book-tls")).data["tls.crt"]));
  for (const fetch of [byService, byIngress]) await expect.poll(() => fetch()).toBe("Guestbook\n");
  await byService(...writing("first"));
  expect(await byIngress(...writing("second"))).toBe(BOOK);
  await expect
    .poll(() => lab.get("ingress", "book"))
    .toMatchObject({ spec: { ingressClassName: "traefik" }, status: { loadBalancer: { ingress: [{ ip: address }] } } });
  for (const path of ["dashboard/", "api/rawdata", "ping"])
    await expect.poll(() => curl(lab, `http://${address}/${path}`)).toContain("404");
});

test("its NetworkPolicy holds", async () => {
  const { podIP } = (await lab.get("pod", "book-0")).status;
  const fetch = (target) => inPod("visitor", `timeout 2 wget -qO- http://${podIP}:${target} || echo nothing`);
  await expect.poll(() => fetch("8080/")).toBe(BOOK);
  expect(await fetch("9090/entries")).toBe("nothing\n");
  await lab.kubectl(["label", "pod", "visitor", "role=backup"]);
  await expect.poll(() => fetch("9090/entries")).toBe("first\nsecond\n");
  await lab.kubectl(["delete", "pod", "visitor", "--force"]);
});

test("it has its data after its pod is deleted, and after its node has rebooted", async () => {
  await lab.kubectl(["delete", "pod", "book-0"]);
  await expect.poll(() => byIngress()).toBe(BOOK);
  succeeded(await lab.garboard("reboot", "demo", "--yes"));
  for (const fetch of [byService, byIngress]) await expect.poll(() => fetch()).toBe(BOOK);
  await expect
    .poll(async () => (await lab.garboard("plan", "-f", at("cluster.yaml"))).stdout)
    .toBe("demo: no changes\n");
});

test("a rehearsal finds a manifest for an API that is gone, and leaves no trace", async () => {
  await writeFile(
    at("old.yaml"),
    stringify({ ...budget("book", 1), apiVersion: "policy/v1beta1", metadata: { name: "book" } }),
  );
  const addons = [{ name: "old", manifests: [at("old.yaml")] }];
  await writeFile(at("next.yaml"), stringify({ ...cluster, spec: { ...cluster.spec, addons } }));
  const stored = await storedFiles(lab);
  expect(await rehearse(lab, at("next.yaml"))).toMatchObject({
    status: 2,
    faults: [{ kind: "refused", message: expect.stringContaining("no kind PodDisruptionBudget in policy/v1beta1") }],
  });
  expect(await storedFiles(lab)).toBe(stored);
  await expectNoTwin(lab);
});

test("the parts go when they are turned off, first on a twin that reaches nothing outside, and the data stays", async () => {
  cluster.spec.platform = { storage: false, loadBalancer: false };
  await writeFile(at("cluster.yaml"), stringify(cluster));
  const server = 'require("http").createServer((_, response) => response.end("outside")).listen(8099)';
  const { child } = start(lab.network.inside(process.execPath, "-e", server));
  onTestFinished(() => child.kill());
  const outside = `http://${lab.network.gateway}:8099/`;
  await expect.poll(() => curl(lab, outside)).toBe("outside");
  const check = `curl -sf -m 9 http://book.default:8080/ | grep -x "a stand-in" && ! curl -s -m 2 ${outside}`;
  const result = await rehearse(lab, at("cluster.yaml"), "--check", check, "--out", at("off.plan"));
  expect(result).toMatchObject({ status: 0, faults: [], isNextPlanEmpty: true });
  expect(result.twin.workloads).toContainEqual({ name: "StatefulSet default/book", standIn: "volume" });
  expect(await byIngress()).toBe(BOOK);
  const applied = await lab.garboard("apply", "--plan", at("off.plan"));
  succeeded(applied);
  expect(applied.stderr).toContain("this plan passed its rehearsal");
  const kinds = "deployments,services,serviceaccounts,clusterroles,clusterrolebindings,ingressclasses,storageclasses";
  expect(await lab.kubectl(["get", "-A", kinds, "-o", "name"])).not.toMatch(/traefik|garboard-local/);
  await expect.poll(async () => (await lab.get("service", "book")).status.loadBalancer).toEqual({});
  expect(await inPod("book-0", "cat /data/entries")).toBe("first\nsecond\n");
  expect((await lab.get("pvc", "data-book-0")).status.phase).toBe("Bound");
  expect((await lab.garboard("plan", "-f", at("cluster.yaml"))).stdout).toBe("demo: no changes\n");
});
