import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { plainKubeadm } from "../../bench/baseline.js";
import { settle } from "../../bench/measure.js";
import { makePayload } from "../../bench/payload.js";
import { openImage } from "../../dist/image/image.js";
import { readSlice } from "../../dist/os/files.js";
import { pushArchives, writeTree } from "../support/images.js";
import { Lab } from "../support/lab.js";
import { groups, Site } from "../support/openstack/site.js";
import { application, create, expectNoTwin, PULLED, pull, rehearse, SHOP } from "../support/rehearsal.js";
import { succeeded } from "../support/run.js";
import { makeTls, startRegistry } from "../support/servers.js";
import { imageFile, KUBECTL, PREVIOUS_KUBERNETES } from "../support/setup.js";
import { BUSYBOX } from "../support/workload.js";

// Twins of clusters that are not plain ones on SSH hosts.

const PASSED = { status: 0, faults: [], apply: { outcome: "succeeded" }, isNextPlanEmpty: true };

async function labOf(names) {
  const lab = new Lab();
  onTestFinished(() => lab.down());
  return lab.up(names);
}

test("an etcd host, a virtual IP and two IP families, while a file is edited and a worker takes another's place", async () => {
  const lab = await labOf(["cp", "old", "etcd", "new"]);
  await lab.addNetwork("fd77::1/64", {
    cp: "fd77::11/64",
    old: "fd77::12/64",
    etcd: "fd77::13/64",
    new: "fd77::14/64",
  });
  const motd = join(lab.folder, "motd");
  const describe = (worker, script) => {
    const [control, workers, etcd] = lab.groups(["cp"], [worker], ["etcd"]);
    const second = (group, n) => ({ ...group, hosts: [{ address: group.hosts[0], secondAddress: `fd77::${n}` }] });
    return lab.file("odd", {
      api: { virtualIP: "10.77.3.100" },
      network: { pods: ["10.244.0.0/16", "fd44::/56"], services: ["10.96.0.0/12", "fd96::/112"] },
      groups: [
        {
          ...second(control, 11),
          files: [{ path: "/etc/shop.conf", from: motd }],
          sysctls: { "net.core.somaxconn": "999" },
        },
        { ...second(workers, worker === "old" ? 12 : 14), scripts: { beforeJoin: script } },
        second(etcd, 13),
      ],
    });
  };
  await writeFile(motd, "before\n");
  await lab.apply(await describe("old", "test -d /home/ops"));
  await writeFile(motd, "after\n");
  const result = await rehearse(lab, await describe("new", "touch /ran"));
  // No step of production's is missing, so the twin began with the file as it was before the edit.
  expect(result).toMatchObject({ ...PASSED, notRehearsed: [expect.stringContaining("scripts.beforeJoin")] });
  expect(result.twin.nodes.sort()).toEqual(["cp", "etcd", "new", "old"]);
  expect((await lab.attempt("new", "test -e /ran")).status).toBe(1);
  await expectNoTwin(lab);
});

test("an add-on's new images are pulled from their registry, and one that it lacks is a fault", async () => {
  const lab = await labOf(["cp"]);
  const at = (name) => join(lab.folder, name);
  const inside = (...command) => lab.network.inside(...command);
  const tls = await makeTls(lab.folder, lab.network.gateway);
  const { host, stop } = await startRegistry(lab.folder, { tls, inside, port: 5000 });
  onTestFinished(stop);
  const { layers } = (await openImage(imageFile())).variants[0];
  await writeFile(
    at("busybox.tar"),
    await readSlice(layers.find(({ container }) => container?.reference === BUSYBOX).content),
  );
  await pushArchives({ amd64: at("busybox.tar") }, `${host}/shop/web:1`, { tls, inside });
  const spec = { groups: lab.groups(["cp"]), registries: { [host]: { caFile: tls.caFile } } };
  await lab.apply(await lab.file("online", spec));

  const objects = [
    ...SHOP,
    ...application("web", { image: `${host}/shop/web:1` }),
    ...application("typo", { image: `${host}/shop/web:l` }),
  ];
  await writeTree(lab.folder, { "shop.yaml": objects });
  const addons = [{ name: "shop", manifests: [at("shop.yaml")], wait: false }];
  const result = await rehearse(lab, await lab.file("online", { ...spec, addons }), "--images", "registry");
  expect(result.twin.workloads).toContainEqual({ name: "Deployment shop/web" });
  expect(result.faults.filter(({ kind }) => kind === "workload")).toMatchObject([
    { message: expect.stringMatching(/^Deployment shop\/typo is new.*its registry has no .*web:l$/) },
  ]);
});

test("a drill while production is off, with a pod that needs the outside and an aggregated API that has no image", async () => {
  const lab = await labOf(["cp"]);
  const file = await lab.file("down", { groups: lab.groups(["cp"]) });
  await lab.apply(file);
  await pull(lab, ["cp"]);
  const command = ["sh", "-ec", `ping -c 1 -W 1 ${lab.network.gateway}; exec httpd -f -p 8080`];
  const spec = {
    group: "shop.example.com",
    version: "v1",
    groupPriorityMinimum: 100,
    versionPriority: 100,
    insecureSkipTLSVerify: true,
  };
  const apiService = {
    ...{ apiVersion: "apiregistration.k8s.io/v1", kind: "APIService", metadata: { name: "v1.shop.example.com" } },
    spec: { ...spec, service: { namespace: "shop", name: "api" } },
  };
  await create(
    lab,
    SHOP,
    application("client", { container: { command } }),
    application("api", { image: PULLED }),
    apiService,
  );
  await lab.kubectl("-n shop wait deployments --all --for=condition=Available --timeout=2m".split(" "));
  succeeded(await lab.garboard("etcd", "backup", "down", "--out", join(lab.folder, "backup.tar")));
  await lab.powerOffLongAgo("cp");

  const isAvailable = `${KUBECTL} --cache-dir ${lab.folder} wait apiservice/v1.shop.example.com --for=condition=Available --timeout=5s`;
  const result = await rehearse(lab, file, "--from", join(lab.folder, "backup.tar"), "--check", isAvailable);
  // The only fault is that production itself could not take the file now.
  const faults = [{ kind: "refused", message: expect.stringContaining("etcd has no quorum") }];
  expect(result).toMatchObject({ ...PASSED, status: 2, faults });
  expect(result.twin.workloads.filter(({ standIn }) => standIn)).toEqual([
    { name: "Deployment shop/api", standIn: "image" },
    { name: "Deployment shop/client", standIn: "start" },
  ]);
});

test("an adopted cluster, whose pod network was made by hand", async () => {
  const lab = await labOf(["cp", "w"]);
  await plainKubeadm(lab, ["cp"], ["w"], await makePayload(join(lab.folder, "payload"), PREVIOUS_KUBERNETES));
  await settle(lab);
  const describe = (version) =>
    lab.file("found", { image: imageFile(version), network: { plugin: "none" }, groups: lab.groups(["cp"], ["w"]) });
  succeeded(await lab.garboard("adopt", "-f", await describe(PREVIOUS_KUBERNETES), "--yes"));
  const result = await rehearse(lab, await describe());
  expect(result).toMatchObject({
    ...PASSED,
    notRehearsed: expect.arrayContaining([expect.stringContaining("the pod network")]),
  });
  expect(result.apply.gaps.services.map(({ name }) => name)).toEqual(["kube-system/kube-dns"]);
});

test("a cluster on OpenStack that is to grow", async () => {
  const site = new Site();
  onTestFinished(() => site.down());
  await site.up({ boots: true });
  const describe = (workers) => site.file("shop", { groups: groups(1, workers, 1) });
  succeeded(await site.garboard("apply", "--yes", "-f", await describe(1)));
  const before = await site.project.inventory();
  const result = await rehearse(site, await describe(2));
  expect(result).toMatchObject({
    ...PASSED,
    notRehearsed: expect.arrayContaining([expect.stringContaining("the provider's own changes")]),
  });
  expect(result.twin.nodes).toEqual(["control-1-shop", "worker-1-shop", "worker-new-1"]);
  expect(await site.project.inventory()).toEqual(before);
});
