import { expect, test } from "vitest";
import { LABEL } from "../../src/federation/names.ts";
import { planChanges, planDeletion } from "../../src/federation/plan.ts";
import { federationStepIds } from "../../src/federation/steps.ts";
import { OWN_ARCHITECTURE } from "../../src/image/host-tools.ts";

const DNS = { name: "old.example.test" };
const NODE = {
  metadata: { name: "cp-1", labels: { "kubernetes.io/arch": OWN_ARCHITECTURE } },
  status: { conditions: [{ type: "Ready", status: "True" }] },
};
const DEPLOYMENT = { kind: "Deployment", metadata: { name: "controller", labels: { [LABEL.federation]: "id" } } };

function cluster(id, { isController = false, runsController = false } = {}) {
  const objects = new Map(runsController ? [["Deployment/controller", DEPLOYMENT]] : []);
  return {
    entry: { id, name: id, isController, labels: {} },
    controlPlanes: [{ name: "cp-1" }],
    facts: { uid: id, objects, aboutVersion: "v1beta1", nodes: [NODE], placements: [] },
  };
}

/** `a` and `b` become the controllers in place of `demoted`, `gone` leaves, and DNS moves to another zone. */
function handOver() {
  const clusters = [
    cluster("a", { isController: true }),
    cluster("b", { isController: true }),
    cluster("demoted", { runsController: true }),
  ];
  const sites = clusters.map(({ entry }) => entry);
  const settings = { id: "id", name: "shop", revision: 2, sites, controllers: ["a", "b"], resources: [] };
  return planChanges({
    file: { federation: { spec: { onLeave: "keep" } }, placements: new Map(), warnings: [] },
    image: { reference: "federation:1", tag: "1" },
    ...{ settings, clusters, leaving: [cluster("gone")], formerDns: [DNS], isUnpublished: true, now: 0 },
  });
}

const graphOf = ({ steps }) => Object.fromEntries(steps.map(({ id, needs }) => [id, needs.toSorted()]));

test("former controllers stop, prerequisites come, controllers roll one at a time, and only then is anything removed", () => {
  const installs = ["a/install", "b/install", "demoted/install"];
  const [a, b] = ["a", "b"].map((id) => [`${id}/image/cp-1`, `${id}/tokens`]);
  const rollout = ["demoted/stop", ...installs, ...a, "a/controller", ...b, "b/controller"].sort();
  expect(graphOf(handOver())).toEqual({
    "demoted/stop": [],
    "a/install": ["demoted/stop"],
    "b/install": ["demoted/stop"],
    "demoted/install": ["demoted/stop"],
    "a/image/cp-1": [],
    "a/tokens": installs,
    "a/controller": [...installs, ...a].sort(),
    "b/image/cp-1": [],
    "b/tokens": installs,
    "b/controller": [...installs, ...b, "a/controller"].sort(),
    "demoted/tidy": rollout,
    "gone/leave": rollout,
    "dns/erase/2": rollout,
    "federation/publish": [],
    "federation/settle": rollout,
  });
});

test("a deletion stops every controller before any cluster leaves, and erases DNS last", () => {
  const clusters = [cluster("a", { isController: true }), cluster("b", { isController: true }), cluster("c")];
  expect(graphOf(planDeletion(clusters, { id: "id", resources: [], onLeave: "keep" }, [DNS]))).toEqual({
    "a/stop": [],
    "b/stop": [],
    "a/leave": ["a/stop", "b/stop"],
    "b/leave": ["a/stop", "b/stop"],
    "c/leave": ["a/stop", "b/stop"],
    "dns/erase/0": ["a/leave", "b/leave", "c/leave"],
  });
});

test("the published list of step ids is that of the steps", () => {
  const pattern = ({ id, host }) => (host ? id.replace(host, "CLUSTER") : id).replace(/\/(cp-1|\d)$/, "/*");
  expect([...new Set(handOver().steps.map(pattern))].sort()).toEqual(federationStepIds());
});
