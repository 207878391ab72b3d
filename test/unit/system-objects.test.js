import { expect, test } from "vitest";
import { wantedSystemObjects } from "../../src/cluster/system-objects/digests.ts";
import { fileOf, imageOf } from "../support/world.js";

test("a new version of Kubernetes has kubeadm install all its objects again, the joining RBAC included", async () => {
  const { cluster } = await fileOf([1], []);
  const controlPlanes = [{ name: "h1", nodeAddress: "10.0.0.1" }];
  const [before, after] = ["1.34.1", "1.34.3"].map((version) =>
    wantedSystemObjects({ cluster, status: {}, keys: {}, controlPlanes, variant: imageOf(version).variants[0] }),
  );
  const changed = Object.keys(before).filter((name) => before[name] !== after[name]);
  expect(changed).toEqual(["joining", "config", "kube-proxy", "coredns"]);
});
