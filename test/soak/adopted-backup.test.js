import { rm } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { plainKubeadm } from "../../bench/baseline.js";
import { makePayload } from "../../bench/payload.js";
import * as edit from "../support/hand-edits.js";
import { etcdctl } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { KUBERNETES } from "../support/setup.js";

const lab = new Lab();
const ENCRYPTION = "/etc/kubernetes/encryption/config.yaml";
const MANIFEST = edit.pathOf("kube-apiserver");
const describe = (host) => lab.file("found", { network: { plugin: "none" }, groups: lab.groups([host]) });

/** As its operator would, with a key that only the host has. */
async function encryptSecrets() {
  const providers = [{ aescbc: { keys: [{ name: "own", secret: btoa("k".repeat(32)) }] } }, { identity: {} }];
  const header = { apiVersion: "apiserver.config.k8s.io/v1", kind: "EncryptionConfiguration" };
  const config = stringify({ ...header, resources: [{ resources: ["secrets"], providers }] });
  await lab.sh("old", 'mkdir /etc/kubernetes/encryption; printf %s "$1" >"$2"', config, ENCRYPTION);
  const pod = parse(await lab.sh("old", 'cat "$1"', MANIFEST));
  edit.flag("kube-apiserver", "encryption-provider-config", ENCRYPTION).make(pod);
  edit.volume("kube-apiserver", "encryption", "/etc/kubernetes/encryption").make(pod);
  await lab.sh("old", 'printf %s "$1" >/etc/edited; mv /etc/edited "$2"', stringify(pod), MANIFEST);
  await expect.poll(async () => (await lab.attempt("old", "pgrep -f 'encryption-provider-confi[g]'")).status).toBe(0);
  await expect.poll(() => lab.kubectl(["get", "--raw", "/readyz"]).catch(String)).toBe("ok");
}

beforeAll(async () => {
  await lab.up(["old", "new"]);
  await plainKubeadm(lab, ["old"], [], await makePayload(join(lab.folder, "payload"), KUBERNETES));
});
afterAll(() => lab.down());

test("an adopted cluster with its own key for Secrets comes back on another host, without its state", async () => {
  await encryptSecrets();
  await lab.kubectl(["create", "secret", "generic", "kept", "--from-literal=word=still-here"]);
  succeeded(await lab.garboard("adopt", "-f", await describe("old"), "--yes"));
  const backup = join(lab.folder, "backup.tar");
  succeeded(await lab.garboard("etcd", "backup", "found", "--out", backup));
  await lab.machines.get("old").destroy();
  await rm(join(lab.home, "state"), { recursive: true });

  const file = await describe("new");
  const restored = await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--dead", "old", "--yes");
  succeeded(restored);
  expect.soft(restored.stderr).toContain(`endpoint ${lab.address("old")}:6443 was old`);
  await lab.connect("found");
  expect(atob((await lab.get("secret", "kept")).data.word)).toBe("still-here");
  expect(await etcdctl(lab, "new", "get", "/registry/secrets/default/kept")).toContain("k8s:enc:aescbc:v1:own:");
  // This cluster's pod network is a file that its operator puts on each host.
  const ipam = { type: "host-local", subnet: (await lab.get("node", "new")).spec.podCIDR };
  const plugins = [{ type: "bridge", bridge: "cni0", isDefaultGateway: true, ipam }];
  const network = JSON.stringify({ cniVersion: "1.0.0", name: "pods", plugins });
  await lab.sh("new", 'mkdir -p /etc/cni/net.d; printf %s "$1" >/etc/cni/net.d/10-pods.conflist', network);
  await expect.poll(async () => (await lab.garboard("plan", "-f", file)).stdout).toMatch(/^found: no changes/);
});
