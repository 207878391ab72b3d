import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { wantedSystemObjects } from "../../src/cluster/system-objects/digests.ts";
import { openImage } from "../../src/image/image.ts";
import { trustBundle } from "../../src/pki/keys.ts";
import { FolderStore } from "../../src/state/folder-store.ts";
import { State } from "../../src/state/state.ts";
import { scratch } from "../support/files.js";
import { nodeObject } from "../support/settled.js";
import { oldFile } from "../support/state.js";
import { fileOf, ids, keys, planFor, runningCluster } from "../support/world.js";

test("a cluster that a release of format 1 adopted is left as it is", async () => {
  const store = new FolderStore(scratch());
  await store.write("prod", "cluster.json", readFileSync(oldFile("adopted.json"), "utf8"));
  const record = await new State(store, "prod").record();
  // `planFor` dials every host directly.
  for (const host of record.hosts) host.publicAddress = host.nodeAddress;
  const image = await openImage(oldFile("image.tar"));
  const file = await fileOf([1], [2], { network: { plugin: "none" }, etcd: {} });
  const { member, api } = await runningCluster();
  const members = [{ id: "1", name: "h1", peerUrl: "https://10.0.0.1:2380" }];
  const hosts = {
    1: member(1, { clusterId: record.id, members }),
    2: member(2, { clusterId: record.id, role: "worker", members: undefined }),
  };
  const input = { ...record, keys, variant: image.variants[0], controlPlanes: record.hosts.slice(0, 1) };
  const nodes = record.hosts.map((host, i) => nodeObject({ ...host, settings: file.cluster.spec.groups[i] }, "1.34.3"));
  const live = {
    ...api,
    nodes,
    systemObjects: wantedSystemObjects(input),
    joiningTrust: trustBundle(keys),
    addons: [],
  };

  expect(ids(await planFor(file, { record, hosts, image, api: live }))).toEqual([]);
});
