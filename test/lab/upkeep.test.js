import { X509Certificate } from "node:crypto";
import { copyFile, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkAccess } from "../support/access.js";
import { Enrolment } from "../support/enrolment.js";
import { expectCleanAudit } from "../support/hardening.js";
import { readyNodes, redate, running, servedCertificate, snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { makeCertificate } from "../support/openssl.js";
import { checkOverlay } from "../support/overlay.js";
import { succeeded } from "../support/run.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";
import { VIRTUAL_IP } from "../support/traffic.js";
import { checkCrun, kubeletSettings, NFTABLES, proxyRules, withCrun } from "../support/unlike-nodes.js";
import { checkWorkload } from "../support/workload.js";

// One control plane and one worker, through upgrades, restores, new certificates and an enrolment. The workers have
// a runtime and kubelet settings of their own. The tests run in order.

const NODES = ["cp", "w"];
const lab = new Lab();
const MODE = process.env.GARBOARD_SOAK ? "nftables" : "iptables";
const spec = {
  image: imageFile(PREVIOUS_KUBERNETES),
  api: { virtualIP: VIRTUAL_IP },
  etcd: { snapshots: { every: "1m", keep: 2 } },
};
let file;
let found;

const describe = (changes, ...documents) =>
  lab.file("small", { ...spec, ...changes }, { ...NFTABLES, mode: MODE }, ...documents);
const expectNoChanges = async () => expect((await lab.garboard("plan", "-f", file)).stdout).toBe("small: no changes\n");

/** The API server's version, then each kubelet's as the cluster knows it, then as it is on disk. */
async function versions() {
  const nodes = (await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion);
  const binaries = await Promise.all(
    NODES.map(async (name) => (await lab.sh(name, "kubelet --version")).trim().split(" ")[1]),
  );
  return [...new Set([JSON.parse(await lab.kubectl(["get", "--raw", "/version"])).gitVersion, ...nodes, ...binaries])];
}

beforeAll(async () => {
  await lab.up(NODES);
  found = await snapshot(lab, "cp");
  const [control, workers] = lab.groups(["cp"], ["w"]);
  spec.groups = [control, { ...workers, ...(await withCrun()), kubelet: { maxPods: 41 } }];
  spec.ca = await makeCertificate(lab.folder, "branch", { issuer: await makeCertificate(lab.folder, "root") });
  file = await describe();
  await lab.apply(file);
  await lab.kubectl(["create", "secret", "generic", "kept", "--from-literal=word=still-here"]);
});
afterAll(() => lab.down());

test("the user's own CA signs, and kubeconfigs name the virtual IP or the user's balancer", async () => {
  const ca = new X509Certificate(await readFile(spec.ca.certFile));
  expect((await servedCertificate(lab, "cp", 6443)).verify(ca.publicKey)).toBe(true);
  expect(await readFile(lab.kubeconfig, "utf8")).toContain(`https://${VIRTUAL_IP}:6443`);
  await expectNoChanges();

  succeeded(
    await lab.garboard(
      "apply",
      "--yes",
      "-f",
      await describe({ api: { ...spec.api, endpoint: "lb.example.com:443" } }),
    ),
  );
  expect((await lab.garboard("kubeconfig", "small")).stdout).toContain("https://lb.example.com:443");
  await expect
    .poll(async () => (await servedCertificate(lab, "cp", 6443)).checkHost("lb.example.com"))
    .toBe("lb.example.com");
});

test("neither VXLAN nor a routed packet from outside reaches a pod", () => checkOverlay(lab));

test("only the workers have their runtime and their kubelet settings, and every node its reservations", async () => {
  await checkCrun(lab, "w", "cp");
  await lab.kubectl(["delete", "pod/through-crun"]);
  const nodes = (await lab.get("nodes")).items.map(({ status }) => status);
  expect(nodes.map(({ capacity }) => capacity.pods)).toEqual(["110", "41"]);
  for (const { capacity, allocatable } of nodes) {
    expect(Number.parseInt(capacity.memory, 10) - Number.parseInt(allocatable.memory, 10)).toBeGreaterThan(350 * 1024);
  }
  expect(await lab.sh("w", "systemd-inhibit --list --no-pager")).toContain("kubelet");
  expect(await proxyRules(lab, "w")).toEqual([MODE]);
});

test("a node that fails its upgrade is rolled back to its old version, and the next is not touched", async () => {
  const before = await running(lab, "w");
  const bad = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    evictionHard: { statik: "1" },
  };
  const { stderr } = await lab.garboard("apply", "--yes", "-f", await describe({ image: imageFile() }, bad));
  expect(stderr).toMatch(/error: cp: the kubelet did not start.*statik.*it is back on its earlier settings/s);
  expect(await versions()).toEqual([`v${PREVIOUS_KUBERNETES}`]);
  expect((await lab.get("node", "cp")).spec.unschedulable).toBeUndefined();
  expect(await running(lab, "w")).toBe(before);
});

test("an upgrade works, a downgrade is refused, and restoring the backup from before undoes it, but no revocation", async () => {
  const access = await checkAccess(lab, "small");
  await lab.apply(await describe({ image: imageFile() }));
  expect(await versions()).toEqual([`v${KUBERNETES}`]);
  await expectNoChanges();
  await expectCleanAudit(lab, "small");
  await lab.kubectl(["create", "configmap", "since"]);
  await access.revoke();

  expect((await lab.garboard("plan", "-f", await describe())).stderr).toMatch(
    /which is older\n.*garboard etcd restore/,
  );
  const folder = join(lab.home, "backups", "small");
  succeeded(
    await lab.garboard("etcd", "restore", "-f", file, "--from", join(folder, ...(await readdir(folder))), "--yes"),
  );
  expect(await versions()).toEqual([`v${PREVIOUS_KUBERNETES}`]);
  await expect(lab.get("configmap", "since")).rejects.toThrow("not found");
  await access.checkRestored();
  await expectNoChanges();
  expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
});

// These take too long for CI. `npm run soak` runs this file with them.
if (process.env.GARBOARD_SOAK) {
  test("plan proposes a certificate 60 days ahead, and renew revives a cluster whose certificates have all expired", async () => {
    const { ca, etcdCa, frontProxyCa } = JSON.parse(await readFile(join(lab.home, "state/small/keys.json"), "utf8"));
    await redate(lab, "cp", [frontProxyCa], 59);
    expect((await lab.garboard("plan", "-f", file)).stdout).toMatch(
      /issue certificates \(expiring on .*\): front-proxy-client\n/,
    );

    for (const name of NODES) await redate(lab, name, [ca, etcdCa, frontProxyCa], -1);
    await Promise.all(NODES.map((name) => lab.powerOn(name)));
    await expect.poll(() => lab.sh("cp", "journalctl -u kubelet -n 20")).toContain("is expired");
    expect(succeeded(await lab.garboard("certs", "list", "small")).match(/ expired/g)).toHaveLength(15);
    succeeded(await lab.garboard("certs", "renew", "small", "--yes"));
    expect(succeeded(await lab.garboard("certs", "list", "small"))).not.toContain("expired");
    expect(await readyNodes(lab)).toEqual(NODES);
    await expectNoChanges();
  });

  test("a rotation to another CA of the user's pauses for new kubeconfigs, which outlast it", async () => {
    spec.ca = await makeCertificate(lab.folder, "next");
    expect((await lab.garboard("plan", "-f", await describe())).stderr).toContain("rotate-ca small --cert");
    const flags = ["--cert", spec.ca.certFile, "--key", spec.ca.keyFile];
    expect(succeeded(await lab.garboard("certs", "rotate-ca", "small", "--yes", "--pause", ...flags))).toContain(
      "paused",
    );
    expect(await readyNodes(lab)).toEqual(NODES);
    await lab.connect("small");
    succeeded(await lab.garboard("certs", "rotate-ca", "small", "--yes"));
    expect(await readyNodes(lab)).toEqual(NODES);
    expect(await lab.sh("w", "cat /etc/kubernetes/pki/ca.crt")).toBe(await readFile(spec.ca.certFile, "utf8"));
    await expectNoChanges();
  });

  test("two scheduled backups are kept, and with the state lost, one of them brings the cluster back", async () => {
    const folder = join(lab.machines.get("cp").folder, "var-lib/garboard/backups");
    const kept = async () => (await readdir(folder)).filter((name) => name.endsWith(".tar")).sort();
    // An earlier one would bring back the CA from before the rotation.
    const earlier = (await kept()).at(-1);
    await expect.poll(async () => (await kept()).at(-1)).not.toBe(earlier);
    await expect.poll(kept).toHaveLength(2);
    const scheduled = join(lab.folder, "scheduled.tar");
    await copyFile(join(folder, (await kept()).at(-1)), scheduled);
    const [identity, sealed] = [await generateIdentity(), join(lab.folder, "sealed.tar")];
    await writeFile(join(lab.folder, "identity"), identity);
    succeeded(
      await lab.garboard(
        "etcd",
        "backup",
        "small",
        "--out",
        sealed,
        "--recipient",
        await identityToRecipient(identity),
      ),
    );
    await rm(join(lab.home, "state", "small"), { recursive: true });
    expect((await lab.garboard("apply", "-f", file, "--yes")).stderr).toContain("not in this state store");

    const restore = ["etcd", "restore", "-f", file, "--from"];
    expect((await lab.garboard(...restore, sealed)).stderr).toContain("are encrypted");
    expect((await lab.garboard(...restore, sealed, "--identity", join(lab.folder, "identity"))).stderr).toContain(
      "add --yes",
    );
    succeeded(await lab.garboard(...restore, scheduled, "--yes"));
    await lab.connect("small");
    expect(atob((await lab.get("secret", "kept")).data.word)).toBe("still-here");
    await expectNoChanges();
    expect(await checkWorkload(lab.kubectl)).toEqual(NODES);
  });
}

test("a worker meets the preflight of apply, enrols from a bundle, and is reset", async () => {
  await lab.install("far");
  const blank = await snapshot(lab, "far");
  const enrolment = new Enrolment(lab, "small");
  const bundle = await enrolment.bundle("workers");
  const errorsOf = ({ stderr }) => stderr.match(/^error: .*\n {2}hint: .*/gm);

  await lab.sh(
    "far",
    "ip link add other up type vxlan id 7 dstport 8472; mkdir -p /etc/cni/net.d; touch /etc/cni/net.d/00-a.conf",
  );
  const refused = errorsOf(await enrolment.run("far", bundle.file));
  expect
    .soft(refused)
    .toEqual([expect.stringContaining("8472/udp"), expect.stringContaining("00-a.conf would be used")]);
  const listed = await describe({
    groups: [spec.groups[0], { ...spec.groups[1], hosts: ["w", "far"].map((name) => lab.address(name)) }],
  });
  expect.soft(errorsOf(await lab.garboard("apply", "--yes", "-f", listed))).toEqual(refused);
  await describe();
  await lab.sh("far", "ip link delete other; rm /etc/cni/net.d/00-a.conf; rmdir /etc/cni/net.d /etc/cni");
  expect.soft(await snapshot(lab, "far")).toEqual(blank);

  succeeded(await enrolment.run("far"));
  expect.soft(await readyNodes(lab)).toEqual(["cp", "far", "w"]);
  expect.soft(await kubeletSettings(lab, "far")).toMatchObject({ maxPods: 41, shutdownGracePeriod: "45s" });
  expect.soft((await lab.get("node", "far")).metadata.labels["runtime.garboard/crun"]).toBe("true");
  expect.soft((await enrolment.run("far")).stderr).toBe("far is up to date\n");
  expect.soft(await lab.garboard("plan", "-f", file)).toMatchObject({
    stdout: "small: no changes\n",
    stderr: expect.not.stringContaining("bundle"),
  });

  succeeded(await lab.garboard("bundle", "expel", "small", "far", "--yes"));
  succeeded(await enrolment.run("far", undefined, "--reset"));
  expect.soft(await snapshot(lab, "far")).toEqual(blank);
  expect.soft(await proxyRules(lab, "far")).toEqual([]);
});

test("delete leaves no virtual IP and no backup on the host", async () => {
  succeeded(await lab.garboard("delete", "small", "--yes"));
  expect(await snapshot(lab, "cp")).toEqual(found);
  expect(await lab.sh("cp", "ip address; pgrep -l keepalived || true")).not.toMatch(/10\.77\.0\.100|keepalived/);
});
