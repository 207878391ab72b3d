import { setTimeout as sleep } from "node:timers/promises";
import { Lab } from "../test/support/lab.js";
import { succeeded } from "../test/support/run.js";
import { Traffic, VIRTUAL_IP } from "../test/support/traffic.js";
import { onFreshHosts, PLANES, report, settle, WORKERS } from "./measure.js";

export function apiServerFlag(value) {
  const apiServer = { extraArgs: { "event-ttl": value } };
  return { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", apiServer };
}

/** Three control planes with a virtual IP, and two workers. */
export async function applyCluster(lab, changes, ...documents) {
  const spec = { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(PLANES, WORKERS), ...changes };
  return lab.apply(await lab.file("bench", spec, ...documents));
}

/** Makes each of the named changes under a writer and a caller, and reports their longest times without an answer. */
export async function reportGaps(lab, changes) {
  const traffic = new Traffic(lab);
  await traffic.start(WORKERS[0]);
  try {
    for (const [name, change] of Object.entries(changes)) {
      const { api, service } = await traffic.gapsDuring(change);
      const text = `${name}: longest gap ${api.toFixed(2)} s for the API, ${service.toFixed(2)} s for the Service`;
      report(text, Math.max(api, service) < 1, "under 1 s");
    }
    const { acknowledged, lost } = await traffic.audit();
    report(`${lost.length} of ${acknowledged} acknowledged writes lost`, lost.length === 0, "none");
  } finally {
    await traffic.stop();
  }
}

/** Each kind of planned work on control planes, but for an upgrade, which has a benchmark of its own. */
export function plannedWork(lab) {
  const flag = apiServerFlag("2h");
  const garboard = async (...args) => {
    succeeded(await lab.garboard(...args, "--yes"));
    await lab.connect("bench");
  };
  return {
    "change an API server flag": () => applyCluster(lab, {}, flag),
    "renew certificates": () => garboard("certs", "renew", "bench"),
    "rotate the CAs": () => garboard("certs", "rotate-ca", "bench"),
    "reboot the control planes": () => lab.withFirmware(() => garboard("reboot", "bench", "--group", "control")),
    async "replace a control plane"() {
      await lab.install("cp-4");
      await applyCluster(lab, { groups: lab.groups([...PLANES.slice(1), "cp-4"], WORKERS) }, flag);
    },
  };
}

export function benchGaps() {
  const work = async (lab) => {
    await applyCluster(lab);
    await reportGaps(lab, plannedWork(lab));
  };
  // After so many restarts in a row, kube-proxy's watch of Services backs off for up to a minute.
  return onFreshHosts(work, { lag: 65 });
}

/** One of three etcd hosts loses power. The writer goes on for as long as Kubernetes by itself needs to give that host up. */
export async function benchEtcdLoss() {
  const [lab, members] = [new Lab(), ["e-1", "e-2", "e-3"]];
  const traffic = new Traffic(lab);
  try {
    await lab.up(["cp", ...members]);
    await lab.apply(
      await lab.file("bench", { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(["cp"], [], members) }),
    );
    await settle(lab);
    await traffic.start("cp");
    const { api } = await traffic.gapsDuring(async () => {
      await lab.powerOff(members[0]);
      const began = performance.now();
      const verdict = async () => JSON.parse((await lab.garboard("status", "bench", "-o", "json")).stdout).verdict;
      const [first] = await Promise.all([
        verdict().then((found) => ({ found, seconds: (performance.now() - began) / 1000 })),
        sleep(40_000),
      ]);
      const text = `the first status after the power cut: ${first.found}, in ${first.seconds.toFixed(1)} s`;
      report(text, first.found === "degraded", "degraded");
    });
    report(`an etcd host loses power: longest gap ${api.toFixed(2)} s for the API`, api < 10, "under 10 s");
    const { acknowledged, lost } = await traffic.audit();
    report(`${lost.length} of ${acknowledged} acknowledged writes lost`, lost.length === 0, "none");
  } finally {
    await traffic.stop();
    await lab.down();
  }
}
