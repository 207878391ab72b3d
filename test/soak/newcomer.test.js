import { cp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { LocalNetwork } from "../../dist/providers/local/network.js";
import { makeAgeKey, startLabS3 } from "../support/backups.js";
import { readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { sectionOf, textOf, WALKS } from "../support/manual.js";
import { Reader } from "../support/reader.js";
import { KUBECTL, KUBERNETES } from "../support/setup.js";

// Follows the guides: every command, file and edit comes from their pages. The tests of each walk run in order.

const NUMBERS = { "cp-1": 11, "cp-2": 12, "cp-3": 13, "cp-4": 14, "w-1": 21 };

/** Its hosts have the guides' addresses, on a network with no route out. */
class GuidesLab extends Lab {
  constructor() {
    super();
    this.network = new LocalNetwork(this.network.name.replace("garboard-", ""), this.network.folder, "192.0.2.0/24");
  }

  address(name) {
    return `192.0.2.${NUMBERS[name]}`;
  }
}

const guide = (name) => textOf(`docs/${name}.md`);

function readerIn(lab) {
  return new Reader(lab.folder, (...command) => lab.network.inside(...command)).install({ kubectl: KUBECTL });
}

describe("on this machine", () => {
  const lab = new GuidesLab();
  let reader;
  const nodeVersions = async () => (await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion);
  const afterwards = {
    "first-cluster": async () => expect(await readyNodes(lab)).toEqual(["control-1"]),
    concepts: async () => expect((await reader.type("garboard plan -f cluster.yaml")).status).toBe(0),
    scaling: async () => expect(await nodeVersions()).toEqual(Array(2).fill(expect.stringContaining(KUBERNETES))),
    applications: async () => expect((await reader.type("garboard list")).output).toBe("no clusters\n"),
  };

  beforeAll(async () => {
    reader = await readerIn(await lab.up([]));
  });
  afterAll(async () => {
    await reader?.type("garboard delete dev");
    await lab.down();
  });

  test.each([...WALKS.local, ...WALKS.clusterless])("%s", async (name) => {
    await reader.follow(guide(name));
    await afterwards[name]?.();
  });
});

describe("on hosts", () => {
  const lab = new GuidesLab();
  let [reader, s3] = [];
  const runbook = (heading) => reader.follow(sectionOf(guide("runbooks"), heading));

  beforeAll(async () => {
    reader = await readerIn(await lab.up(["cp-1", "cp-2", "cp-3", "w-1"]));
    s3 = await startLabS3(lab);
    await cp(s3.caFile, join(lab.folder, "s3-ca.crt"));
    await makeAgeKey(lab.folder, "state.key");
    const { identityFile, knownHostsFile } = lab.network.ssh;
    reader.blanks = {
      "{ user: ops }": JSON.stringify({ user: "ops", identityFile, knownHostsFile, configFile: "/dev/null" }),
      "age1…": (await makeAgeKey(lab.folder, "backup.key")).recipient,
    };
    const { accessKeyId, secretAccessKey } = s3.credentials;
    reader.env = { ...s3.env, BACKUP_KEY_ID: accessKeyId, BACKUP_SECRET: secretAccessKey };
  });
  afterAll(async () => {
    await s3?.stop();
    await lab.down();
  });

  test("production", async () => {
    await reader.follow(guide("production"));
    expect(await readyNodes(lab)).toEqual(["cp-1", "cp-2", "cp-3", "w-1"]);
    expect(await readFile(join(lab.folder, "run.html"), "utf8")).toContain('data-step="w-1/join"');
  });

  test("backups", async () => {
    await reader.follow(guide("backups"));
    expect(await readFile(join(lab.folder, "encrypted.tar.age"), "latin1")).toMatch(/^age-encryption\.org/);
  });

  test("team", async () => {
    await reader.follow(guide("team"));
    expect((await lab.get("node", "w-1")).metadata.labels).toMatchObject({ disk: "ssd" });
  });

  test("maintenance", async () => {
    expect(await lab.withFirmware(() => reader.follow(guide("maintenance")))).toEqual(["w-1"]);
  });

  test("troubleshooting", async () => {
    await lab.sh("w-1", "systemctl stop kubelet");
    await reader.follow(guide("troubleshooting"));
    expect(await lab.sh("w-1", "systemctl is-active kubelet")).toBe("active\n");
  });

  test("a dead control plane", async () => {
    await Promise.all([lab.powerOffLongAgo("cp-3"), lab.install("cp-4")]);
    await runbook("A dead control plane");
    expect(await readyNodes(lab)).toEqual(["cp-1", "cp-2", "cp-4", "w-1"]);
  });

  test("lost quorum", async () => {
    await lab.kubectl(["create", "configmap", "last-word"]);
    await Promise.all(["cp-2", "cp-4"].map((name) => lab.powerOffLongAgo(name)));
    await runbook("Lost quorum");
    expect(await readyNodes(lab)).toEqual(["cp-1", "w-1"]);
    expect((await lab.get("configmap", "last-word")).kind).toBe("ConfigMap");
  });
});
