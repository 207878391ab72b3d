import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Lab } from "../support/lab.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES, prepare } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

const FIRST = "1.32.3";
const BETA = "admissionregistration.k8s.io/v1beta1";
const SERVE_BETA = {
  apiVersion: "kubeadm.k8s.io/v1beta4",
  kind: "ClusterConfiguration",
  apiServer: { extraArgs: { "runtime-config": `${BETA}=true` } },
};
const lab = new Lab();

beforeAll(async () => {
  await prepare([FIRST], []);
  await lab.up(["one"]);
});
afterAll(() => lab.down());

test("two minor versions are walked in one apply, once the way is known and a removed API is accounted for", async () => {
  const groups = lab.groups(["one"]);
  await lab.apply(await lab.file("far", { groups, image: imageFile(FIRST) }, SERVE_BETA));
  await lab.kubectl(["get", "--raw", `/apis/${BETA}/validatingadmissionpolicies`]);
  const plan = async (upgrade) => (await lab.garboard("plan", "-f", await lab.file("far", { groups, upgrade }))).stderr;
  const via = [imageFile(PREVIOUS_KUBERNETES)];
  expect(await plan({})).toContain("leads through 1.33");
  expect(await plan({ via })).toContain(`Kubernetes ${KUBERNETES} lacks: validatingadmissionpolicies.v1beta1`);

  const file = await lab.file("far", { groups, upgrade: { via, allowRemovedApis: true } });
  await lab.apply(file);
  expect((await lab.get("node", "one")).status.nodeInfo.kubeletVersion).toBe(`v${KUBERNETES}`);
  expect(await readdir(join(lab.home, "backups", "far"))).toHaveLength(2);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("far: no changes\n");
  // CoreDNS has not restarted, and its watches may still back off after the API's two outages.
  expect(await checkWorkload(lab.kubectl, { lag: 150 })).toEqual(["one"]);
});
