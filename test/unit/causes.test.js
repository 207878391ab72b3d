import { describe, expect, test } from "vitest";
import { parseFacts } from "../../src/host/facts.ts";
import { DAY, issue } from "../../src/pki/certificates.ts";
import { findCauses } from "../../src/support/causes.ts";
import { parseSections } from "../../src/support/evidence.ts";
import { expiries } from "../../src/support/expiry.ts";
import { keys } from "../support/world.js";

// Hosts are given as the text that assets/steps/facts.sh and diagnose.sh print.

const NOW = Date.now();
const GB = 1e9;
const HEADINGS = {
  disks: "Filesystem     1024-blocks     Used Available Capacity Mounted on",
  inodes: "Filesystem       Inodes  IUsed    IFree IUse% Mounted on",
};

function seen(name, { skew = 0, lib = `${50 * GB} ${100 * GB} rw,relatime`, lines = [], sections = {}, isIdle }) {
  const facts = [
    `time ${Math.floor(NOW / 1000) + skew}`,
    `mount lib ${lib}`,
    ...(isIdle ? [] : ["active kubelet"]),
    "address eth0 192.0.2.1/24",
    "marker done/verified",
    "trace /var/lib/etcd/member/wal",
    `owner id prod ${name} control-plane`,
    ...lines,
    "end ok",
  ];
  const output = Object.entries(sections).flatMap(([part, text]) => [
    `=== ${part}`,
    ...[HEADINGS[part] ?? [], text].flat().map((line) => `|${line}`),
  ]);
  const shown = parseSections(`${output.join("\n")}\n`);
  return {
    host: { name, role: "control-plane", nodeAddress: "192.0.2.1", target: { address: "192.0.2.1", ssh: {} } },
    facts: { ...parseFacts(`${facts.join("\n")}\n`, NOW, NOW), disks: shown.disks, inodes: shown.inodes },
    sections: shown,
  };
}

/** The findings for the control planes h1, h2 and so on. */
function findings(given, { now = NOW, stored = keys, pods = [] } = {}) {
  const hosts = given.map((one, i) => seen(`h${i + 1}`, one));
  const named = hosts.map(({ host: { name }, facts }) => ({ name, facts }));
  const status = { conditions: [{ type: "Ready", status: "True" }] };
  const api = { nodes: named.map(({ name }) => ({ metadata: { name }, spec: {}, status })), pods, events: [] };
  const record = {
    id: "id",
    status: {},
    hosts: [],
    cluster: { metadata: { name: "prod" }, spec: { etcd: {}, api: {}, groups: [] } },
  };
  const down = Object.fromEntries(named.map(({ name }) => [name, []]));
  return findCauses({ record, now, hosts, down, state: [], certificates: expiries(stored, named), api });
}

test("a kube-proxy pod that is not scheduled is a fault only if its Node exists", () => {
  const waitingFor = (node) => {
    const term = { matchFields: [{ key: "metadata.name", operator: "In", values: [node] }] };
    const nodeAffinity = { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [term] } };
    const owner = { kind: "DaemonSet", controller: true };
    const labels = { "k8s-app": "kube-proxy" };
    const metadata = { name: `for-${node}`, namespace: "kube-system", labels, ownerReferences: [owner] };
    return { metadata, spec: { affinity: { nodeAffinity } }, status: {} };
  };
  expect(findings([{}], { pods: [waitingFor("h1"), waitingFor("gone")] })).toMatchObject([
    { cause: "pod", level: "error", message: expect.stringContaining("for-h1 is not ready") },
  ]);
});

describe("a disk", () => {
  const root = "/dev/vda1      16777216 610368 16166848    4% /";

  test.each([
    [{ lib: `${9 * GB} ${100 * GB} rw` }, "/var/lib has only 9.0 GB of 100.0 GB free"],
    [{ lib: `${GB} ${100 * GB} rw`, lines: ["container yes"] }, "/var/lib has only 1.0 GB"],
    [
      { sections: { disks: [root, "/dev/vdb   8000000  8000100      -100     101% /var/lib/etcd"] } },
      "etcd has only 0 kB",
    ],
    [{ sections: { inodes: ["/dev/vda1       655360 655360        0  100% /"] } }, "only 0 of 655360 inodes"],
    [{ sections: { inodes: [root, "/dev/vdb  1000  990  10   99% /var/lib/containerd"] } }, "containerd has only 10"],
    [{ lib: `${50 * GB} ${100 * GB} ro,relatime` }, "read-only"],
    [{ lib: `${50 * GB} ${100 * GB} rw,relatime,errors=remount-ro,emergency_ro` }, "read-only"],
  ])("is named for %j", (host, message) => {
    expect(findings([{}, host])).toMatchObject([
      { cause: "disk", level: "error", host: "h2", message: expect.stringContaining(message) },
    ]);
  });

  test.each([
    ["with a tenth free", { lib: `${10 * GB} ${100 * GB} rw,relatime,errors=remount-ro` }],
    ["that a container shares, and its kubelet accepts", { lib: `${9 * GB} ${500 * GB} rw`, lines: ["container yes"] }],
    [
      "that holds no data of the node",
      { sections: { disks: [root, "/dev/loop0  65536  65536  0  100% /snap/core/1"] } },
    ],
    ["that counts no inodes", { sections: { inodes: ["/dev/vda2           0      0        0     - /"] } }],
    ["above the one with the data", { sections: { inodes: ["/dev/vda1  100  100  0  100% /", `${root}var`] } }],
    ["that df cannot read", { sections: { disks: ["df: /var/lib/etcd: Input/output error"] } }],
  ])("%s is not", (_, host) => {
    expect(findings([host])).toEqual([]);
  });
});

test.each([
  [[0, 59, -59], []],
  [[0, 300], [["h2", "s ahead of"]]],
  [[-3600], [["h1", "its clock is 3600 s behind"]]],
  [[-3600, -3605, -3598], [[undefined, "every host's clock is about 3600 s behind"]]],
  [
    [-600, -90],
    [
      ["h1", "600 s behind"],
      ["h2", "90 s behind"],
    ],
  ],
])("clocks that are off by %j seconds give %j", (skews, expected) => {
  expect(findings(skews.map((skew) => ({ skew })))).toMatchObject(
    expected.map(([host, message]) => ({ cause: "clock", host, message: expect.stringContaining(message) })),
  );
});

describe("certificates", () => {
  const lasting = (days) => issue(keys.ca, { commonName: "any", usage: "client", lifetime: days * DAY });
  const holding = async (days) => ({
    lines: await Promise.all(
      Object.entries(days).map(async ([name, left]) => `certificate ${btoa((await lasting(left)).cert)} ${name}`),
    ),
  });
  const after = (days, hosts, stored) =>
    findings(hosts, { now: NOW + days * DAY, stored }).map(
      ({ level, message, hint }) => `${level}: ${message}; ${hint}`,
    );

  test("are named from 30 days before they expire, and the expired ones hide no others", async () => {
    const host = await holding({ apiserver: 100, "etcd/peer": 120, "admin.conf": 365 });
    expect(after(69, [host])).toEqual([]);
    expect(after(71, [host])).toEqual([
      "warning: certificates expire within 30 days: apiserver on h1; run `garboard certs renew prod`.",
    ]);
    expect(after(101, [host])).toEqual([
      "error: certificates have expired: apiserver on h1; run `garboard certs renew prod`.",
      "warning: certificates expire within 30 days: etcd/peer on h1; run `garboard certs renew prod`.",
    ]);
  });

  test("each get the cure that replaces them", async () => {
    const stored = { ...keys, registry: { server: await lasting(10) } };
    expect(after(40, [await holding({ "external-etcd/client": 20, kubelet: 30 })], stored)).toEqual([
      "error: certificates have expired: registry; run `garboard apply`.",
      expect.stringMatching(/: external-etcd\/client on h1; replace it where the cluster file names it/),
      "error: certificates have expired: kubelet on h1; run `garboard certs renew prod`.",
    ]);
    expect(after(3640, [await holding({ apiserver: 3645 })])).toEqual([
      expect.stringMatching(/^warning: .*: apiserver on h1, .*etcd-ca.*; run `garboard certs rotate-ca prod`/),
    ]);
  });

  test("come before the kubelet that they have stopped", async () => {
    const host = { ...(await holding({ "kubelet.conf": 1 })), isIdle: true };
    expect(findings([host], { now: NOW + 2 * DAY }).map(({ cause }) => cause)).toEqual(["certificate", "service"]);
  });
});

describe("etcd's quota", () => {
  // As etcd 3.5.16 logs them, and the API server.
  const RAISED = '{"level":"warn","msg":"alarm raised","alarm":"NOSPACE","from":"8e9e05c52164694d"}';
  const DISARMED = RAISED.replace("raised", "disarmed");
  const REFUSED = '{"level":"warn","msg":"failed to apply request","response":"","error":"etcdserver: no space"}';
  const TOLD =
    "E1226 10:18:27.789305       1 compact.go:124] compact failed: etcdserver: mvcc: database space exceeded";
  const ago = (minutes, line) =>
    `${new Date(NOW - minutes * 60_000).toISOString().replace("Z", "123456Z")} stderr F ${line}`;
  const etcd = (...lines) => ({ sections: { "pods/etcd": lines } });
  const server = (...lines) => ({ sections: { "pods/kube-apiserver": lines } });

  test.each([
    ["its alarm", [etcd(ago(1, RAISED))]],
    ["its refusals, in every member", [etcd(ago(0, REFUSED)), etcd(ago(0, REFUSED))]],
    ["an API server's log alone", [server(ago(4, TOLD))]],
    ["an alarm that has come back", [etcd(ago(9, RAISED), ago(5, DISARMED), ago(1, RAISED))]],
  ])("is named once for %s", (_, hosts) => {
    expect(findings(hosts)).toMatchObject([{ cause: "etcd-space", level: "error", host: undefined }]);
  });

  test("is named on a host whose clock is behind", () => {
    expect(findings([{ ...etcd(ago(61, REFUSED)), skew: -3600 }]).map(({ cause }) => cause)).toEqual([
      "clock",
      "etcd-space",
    ]);
  });

  test.each([
    ["an alarm that was disarmed", [etcd(ago(9, RAISED), ago(3, REFUSED), ago(2, DISARMED)), server(ago(3, TOLD))]],
    ["an old complaint in a quiet log", [server(ago(600, TOLD))]],
    ["the line that states it", [etcd(ago(1, '{"msg":"enabled backend quota","quota-size":"2.1 GB"}'))]],
    ["a full disk", [etcd(ago(1, '{"level":"fatal","error":"write 0.tmp: no space left on device"}'))]],
  ])("is not named for %s", (_, hosts) => {
    expect(findings(hosts)).toEqual([]);
  });
});
