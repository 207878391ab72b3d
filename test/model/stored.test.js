import { readFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import "./mocks.js";
import { openBackup } from "../../src/backup/archive.ts";
import { keysForRestore } from "../../src/backup/restore-keys.ts";
import { withMigratedStamps } from "../../src/cluster/plan/stamp-migration.ts";
import { adoptionStamp, appliedStamps } from "../../src/cluster/plan/stamps.ts";
import { applyPlan, inspectBundle } from "../../src/index.ts";
import { localKeysIn } from "../../src/pki/encryption.ts";
import { advanceKeyRotation, beginKeyRotation } from "../../src/pki/key-rotation.ts";
import { withDefaults, withoutDefaults } from "../../src/spec/defaults.ts";
import { FolderStore } from "../../src/state/folder-store.ts";
import { State } from "../../src/state/state.ts";
import { scratch } from "../support/files.js";
import { oldDocument, oldFile } from "../support/state.js";
import { fileOf, imageOf, refusals } from "../support/world.js";
import { Operator } from "./operator.js";

// The files in fixtures/format-1 were written by the release aef15d7. They are never made again.

const { openImage, verifyImage } = await vi.importActual("../../src/image/image.ts");
const image = await openImage(oldFile("image.tar"));

async function stateOf(name, change = (record) => record) {
  const store = new FolderStore(scratch());
  await store.write("prod", "cluster.json", JSON.stringify(change(JSON.parse(readFileSync(oldFile(name), "utf8")))));
  return new State(store, "prod");
}

test("an image opens, and every layer matches its digest", async () => {
  await verifyImage(image);
  expect(image.kubernetes).toBe("1.34.3");
  expect(
    image.variants[0].layers.map(({ name, controlPlaneOnly }) => (controlPlaneOnly ? `(${name})` : name)).join(" "),
  ).toBe(
    "base containerd kubeadm kubelet kubectl (etcd-tools) pause-image kube-proxy-image (etcd-image) (kube-apiserver-image)",
  );
});

test("a backup gives its description, its keys and a whole snapshot", async () => {
  const backup = await openBackup(oldFile("backup.tar"));
  const { format: _, ...keys } = oldDocument("keys.json");
  expect(backup.about).toMatchObject({ name: "prod", id: oldDocument("cluster.json").id, kubernetes: "1.34.3" });
  expect(await backup.keys()).toEqual(keys);
  const { start, size } = backup.snapshot;
  expect(
    readFileSync(backup.path)
      .subarray(start, start + size)
      .includes("still-here"),
  ).toBe(true);
});

test("its backup restores after the keys have been rotated, with its own key for Secrets only to read", async () => {
  const backup = await openBackup(oldFile("backup.tar"));
  const old = await backup.keys();
  expect(await keysForRestore(old, backup)).toEqual({ keys: old, warnings: [] });
  let rotated = await beginKeyRotation(old, true);
  while (rotated.keyRotation) rotated = advanceKeyRotation(rotated, "2030-01-01T00:00:00Z");
  const { keys, warnings } = await keysForRestore(rotated, backup);
  expect(localKeysIn(keys.encryptionConfig).map(({ secret }) => secret)).toEqual([rotated.encryption, old.encryption]);
  expect(keys.serviceAccount.publicKey).not.toContain(old.serviceAccount.publicKey);
  expect(warnings).toMatchObject([{ message: expect.stringContaining("an old key for Secrets comes back") }]);
});

test("a bundle is checked and listed", async () => {
  const contents = await inspectBundle({ file: oldFile("bundle.tar") });
  expect(contents).toMatchObject({ format: 1, id: "abcdef", group: "workers", kubernetes: "1.34.3" });
  expect(contents.entries.map(({ name }) => name)).toEqual(expect.arrayContaining(["bootstrap.sh", "join.conf"]));
});

test("a saved plan is read, and is not run in place of steps that it did not show", async () => {
  const operator = new Operator().edit([1], [6]);
  expect(await refusals(operator.run(applyPlan, { plan: oldFile("change.plan") }))).toEqual([
    expect.stringMatching(/change.plan is out of date: another release of garboard made it, .*nothing was changed/),
  ]);
  expect(operator.host(1).owner).toBeUndefined();
});

test("what a provider had made moves from the spec to the status", async () => {
  const { cluster, status } = await (await stateOf("openstack.json")).record();
  expect(status).toEqual({
    apiNames: ["192.0.2.10", "10.0.0.100"],
    provider: { project: { id: "0123", region: "RegionOne" }, credential: { id: "4567", userId: "89ab" } },
  });
  expect(Object.keys(cluster)).toEqual(["apiVersion", "kind", "metadata", "spec", "kubeadm"]);
});

test("a stored spec gets the default of a field that it lacks", async () => {
  const state = await stateOf("adopted.json", (record) => {
    delete record.cluster.spec.preflight;
    delete record.cluster.spec.api.names;
    return record;
  });
  expect((await state.record()).cluster.spec).toMatchObject({ preflight: { ignore: [] }, api: { names: [] } });
});

describe("an adopted cluster", () => {
  const spec = { network: { plugin: "none" }, etcd: {} };
  /** The nodes that an apply of this file would take over. */
  async function takenOver(changes, { used = image, edit, observed = [] } = {}) {
    const record = withMigratedStamps(await (await stateOf("adopted.json", edit)).record(), used, observed);
    const { cluster } = await fileOf([1], [2], { ...spec, ...changes });
    const common = { cluster, variant: used.variants[0], controlPlanes: record.hosts.slice(0, 1) };
    const isStale = (node, i) => node.asFound !== adoptionStamp({ ...common, node, settings: cluster.spec.groups[i] });
    return record.hosts.filter(isStale).map(({ name }) => name);
  }

  test("keeps what it was found with, as its status", async () => {
    const { cluster, status } = await (await stateOf("adopted.json")).record();
    expect(status).toEqual({ adopted: JSON.parse(readFileSync(oldFile("adopted.json"), "utf8")).cluster.adopted });
    expect(cluster).not.toHaveProperty("adopted");
  });

  test.each([
    ["the same file", {}, []],
    ["a default that is written out", { api: { port: 6443 } }, []],
    ["a new name for the API", { api: { names: ["api.example.com"] } }, ["h1"]],
    ["a registry", { registry: {} }, ["h1", "h2"]],
  ])("with %s is taken over only where it is asked something new", async (_, changes, names) => {
    expect(await takenOver(changes)).toEqual(names);
  });

  test("goes on with a take-over that was interrupted", async () => {
    const api = { names: ["api.example.com"] };
    const edit = (record) => {
      Object.assign(record.cluster.spec.api, api);
      return record;
    };
    expect(await takenOver({ api }, { edit })).toEqual(["h1"]);
  });

  test("stays as it is where the stock image had to be built again, unless a take-over has begun", async () => {
    const used = imageOf();
    used.variants[0].layers = [
      { name: "base", digest: "sha256:rebuilt" },
      { name: "nodejs", digest: "sha256:new" },
    ];
    expect(await takenOver({}, { used })).toEqual([]);
    const observed = [{ facts: { installation: { node: "h1", files: [{}] } } }];
    expect(await takenOver({}, { used, observed })).toEqual(["h1", "h2"]);
  });

  test("is taken over for another version", async () => {
    expect(await takenOver({}, { used: imageOf("1.35.0") })).toEqual(["h1", "h2"]);
  });
});

describe("a stamp", () => {
  const stampsOf = (cluster, { variants }) => {
    const node = { name: "h1", role: "control-plane" };
    const settings = cluster.spec.groups[0].hosts[0];
    return [
      adoptionStamp({ cluster, variant: variants[0], controlPlanes: [node], node, settings }),
      appliedStamps(cluster, { files: new Map() }, variants)(node, settings),
    ];
  };

  test("follows the layers of the user's own image, and not those of a stock image", async () => {
    const rebuilt = imageOf();
    rebuilt.variants[0].layers[0].digest = "sha256:rebuilt";
    const [stock, own] = [await fileOf([1]), await fileOf([1], [], { kubernetes: undefined, image: "./image.tar" })];
    expect(stampsOf(stock.cluster, rebuilt)).toEqual(stampsOf(stock.cluster, imageOf()));
    for (const stamp of stampsOf(own.cluster, rebuilt)) expect(stampsOf(own.cluster, imageOf())).not.toContain(stamp);
  });

  test("is the same for a spec that has been stored", async () => {
    const { cluster } = await fileOf([1], [], {
      etcd: { snapshots: { every: "1h" } },
      proxy: { http: "http://p.test" },
    });
    expect(stampsOf(JSON.parse(JSON.stringify(cluster)), imageOf())).toEqual(stampsOf(cluster, imageOf()));
  });

  test("is made of values in which a field with a new default leaves no trace", () => {
    const schemaWith = (more) => {
      const entry = z.object({ name: z.string(), ...more });
      const [list, map] = [z.array(z.union([z.string(), entry])), z.record(z.string(), entry)];
      return z.object({
        api: z.object({ port: z.int().default(1), ...more }).prefault({}),
        on: entry.optional(),
        list,
        map,
      });
    };
    const [now, later] = [schemaWith({}), schemaWith({ audit: z.object({ days: z.int().default(30) }).prefault({}) })];
    const written = { on: { name: "a" }, list: ["b", { name: "c" }], map: { d: { name: "e" } } };
    for (const file of [written, { ...written, api: { port: 2 } }]) {
      for (const schema of [now, later]) expect(withoutDefaults(schema, schema.parse(file))).toEqual(file);
      expect(withDefaults(later, now.parse(file))).toEqual(later.parse(file));
    }
  });
});
