import { execFileSync } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { guardRotation } from "../../src/cluster/checks/rotation.ts";
import { adviseOnKeys, dueCertificates } from "../../src/cluster/plan/node/certificates.ts";
import { trustFiles } from "../../src/node/trust.ts";
import { DAY, issue } from "../../src/pki/certificates.ts";
import { advanceRotation, beginRotation, trustBundle } from "../../src/pki/keys.ts";
import { readCa } from "../../src/pki/supplied.ts";
import { ownExpiries } from "../../src/support/expiry.ts";
import { scratch, write } from "../support/files.js";
import { DOWN, fileOf, keys, refusals, runningCluster } from "../support/world.js";

const leaf = async (days) => (await issue(keys.ca, { commonName: "x", usage: "client", lifetime: days * DAY })).cert;

test.each([
  ["apiserver", 365, 304, undefined],
  ["apiserver", 365, 306, /^expiring on/],
  ["apiserver", 365, 366, /^expired on/],
  ["apiserver", 30, 1, undefined],
  ["kubelet.conf", 365, 330, undefined],
  ["kubelet.conf", 365, 350, /^expiring on/],
  ["kubelet", Infinity, 3640, undefined],
])("%s, made for %d days, on day %d", async (name, days, day, expected) => {
  const policy = { cluster: (await fileOf([1])).cluster, keys, now: Date.now() + day * DAY };
  const reason = dueCertificates(policy, "control-plane", { [name]: await leaf(days) }).get(name);
  expect(reason).toEqual(expected && expect.stringMatching(expected));
});

test("a CA that has half a year left is a warning, and one that has expired is replaced at one stroke", async () => {
  const { cluster } = await fileOf([1]);
  expect(adviseOnKeys({ cluster, keys, now: Date.now() })).toEqual([]);
  expect(adviseOnKeys({ cluster, keys, now: Date.now() + 3500 * DAY })[0].hint).toContain("rotate-ca prod");
  const next = await beginRotation(keys, undefined, Date.now() + 3651 * DAY);
  expect(trustBundle(next)).not.toContain(keys.ca.cert);
});

test("at each stage of a rotation, nodes that are a stage apart accept each other", async () => {
  const { cluster } = await fileOf([1]);
  const stages = [keys, await beginRotation(keys, undefined, Date.now())];
  while (stages.at(-1).rotation) stages.push(advanceRotation(stages.at(-1)));
  for (const [i, stage] of stages.slice(1).entries()) {
    for (const key of ["ca", "etcdCa", "frontProxyCa"]) {
      expect(trustBundle(stage, key)).toContain(stages[i][key].cert);
      expect(trustBundle(stages[i], key)).toContain(stage[key].cert);
    }
    expect(JSON.stringify(trustFiles(cluster, stage, "worker"))).not.toContain("PRIVATE");
  }
  expect(JSON.stringify(stages.at(-1))).not.toContain(keys.ca.key.split("\n")[2]);
  expect(stages.at(-1).encryption).toBe(keys.encryption);
});

test("a node that is down, or that garboard did not add, blocks a rotation", async () => {
  const { record, member, api } = await runningCluster();
  const hosts = record.hosts.slice(0, 4).map((host, i) => ({ ...host, facts: member(i + 1) }));
  api.nodes.push({ metadata: { name: "theirs" } });
  expect(guardRotation(record, { hosts, others: { h5: DOWN }, api }).map(({ message }) => message)).toEqual([
    expect.stringMatching(/^h5 .*cannot connect/),
    expect.stringMatching(/node theirs/),
  ]);
});

function openssl(key, ...more) {
  const folder = scratch();
  const files = { certFile: join(folder, "ca.crt"), keyFile: join(folder, "ca.key") };
  const args = [
    "req",
    "-x509",
    "-subj",
    "/O=Müller/CN=own",
    "-utf8",
    "-out",
    files.certFile,
    "-keyout",
    files.keyFile,
    "-newkey",
  ];
  execFileSync("openssl", [...args, ...key.split(" "), ...(more.length > 0 ? more : ["-noenc"])], { stdio: "ignore" });
  return files;
}

const P256 = "ec -pkeyopt ec_paramgen_curve:P-256";

test.each(["rsa:2048", P256, "ec -pkeyopt ec_paramgen_curve:P-384"])(
  "a supplied CA with a key of %s signs",
  async (key) => {
    const ca = await readCa(openssl(key));
    const issued = new X509Certificate((await issue(ca, { commonName: "x", usage: "client", lifetime: DAY })).cert);
    const own = new X509Certificate(ca.cert);
    expect([issued.checkIssued(own), issued.verify(own.publicKey)]).toEqual([true, true]);
  },
);

test.each([
  ["a byte-order mark and CRLF", (pem) => `\uFEFF${pem.replaceAll("\n", "\r\n")}`],
  ["indentation and trailing spaces", (pem) => pem.replace(/^.+$/gm, "    $& ")],
  ["text around it, and no last newline", (pem) => `Bag Attributes\n  name: x\n${pem.trim()}`],
  ["another certificate before it", (pem) => keys.etcdCa.cert + pem],
])("a supplied CA with %s reads the same", async (_, spoil) => {
  const files = openssl(P256);
  const both = write(spoil(readFileSync(files.certFile, "utf8") + readFileSync(files.keyFile, "utf8")), "both.pem");
  expect(await readCa({ certFile: both, keyFile: both })).toEqual(await readCa(files));
});

test.each([
  [() => openssl(P256, "-passout", "pass:1234"), /passphrase/],
  [() => openssl(P256, "-noenc", "-addext", "basicConstraints=CA:FALSE"), /not a CA's/],
  [() => openssl("ed25519"), /cannot sign/],
  [() => ({ ...openssl(P256), keyFile: openssl(P256).keyFile }), /not the key of/],
  [() => ({ ...openssl(P256), certFile: write(keys.ca.cert.slice(0, 200), "cut.crt") }), /not a whole certificate/],
])("an unusable CA is refused: %#", async (make, expected) => {
  expect(await refusals(readCa(make()))).toEqual([expect.stringMatching(expected)]);
});

test("a host that is silent, or now another cluster's, has no certificates listed", () => {
  const holding = (name, clusterId) => ({
    host: { name },
    facts: { installation: { clusterId, certificates: { kubelet: keys.ca.cert } } },
  });
  const seen = [holding("ours", "id"), holding("theirs", "other"), { host: { name: "silent" } }];
  expect(ownExpiries({ id: "id" }, keys, seen).flatMap(({ host }) => host ?? [])).toEqual(["ours"]);
});
