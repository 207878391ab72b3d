import { expect, test } from "vitest";
import { objectDigest } from "../../src/cluster/addons/digests.ts";
import { byStage, stampOf } from "../../src/kube/apply/index.ts";

// How these behave against an API server is in test/servers/addons.test.js and federation.test.js.

test("stamps are those that the last release stored in inventories", () => {
  const manifest = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "a" }, data: { colour: "red" } };
  const managedFields = [
    { manager: "garboard-a", operation: "Apply", subresource: "status", fieldsV1: { "f:status": {} } },
    { manager: "garboard-a", operation: "Update", fieldsV1: { "f:metadata": {} } },
    { manager: "garboard-a", operation: "Apply", fieldsV1: { "f:data": { "f:colour": {} } } },
  ];
  expect(objectDigest(manifest)).toBe("3f005a60cdf998db");
  expect(stampOf({ uid: "1", managedFields }, "garboard-a")).toEqual({ uid: "1", fields: "cf7cc57ade20d7ae" });
});

test("a kind is applied after those that it depends on", () => {
  const inOrder = [
    ["v1 Namespace", "apiextensions.k8s.io/v1 CustomResourceDefinition"],
    ["v1 Secret", "rbac.authorization.k8s.io/v1 Role", "policy/v1 PodDisruptionBudget"],
    ["apps/v1 Deployment", "batch/v1 Job", "v1 Pod"],
    ["gateway.networking.k8s.io/v1 Gateway", "shop.test/v1 Widget"],
    ["admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration"],
  ];
  const typeOf = (text) => ({ apiVersion: text.split(" ")[0], kind: text.split(" ")[1] });
  expect(byStage(inOrder.toReversed().flat(), typeOf)).toEqual(inOrder);
});
