import { afterAll, beforeAll, expect, test } from "vitest";
import { readyNodes } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";

// Each stage of a rotation replaces the static pods seconds after the one before has restarted the kubelet.

const lab = new Lab();
beforeAll(async () => {
  await lab.up(["one"]);
  await lab.apply(await lab.file("one", { groups: lab.groups(["one"]) }));
});
afterAll(() => lab.down());

test.each(Array.from({ length: 20 }, (_, i) => i + 1))("a cluster of one host gets new CAs, time %i", async () => {
  const ca = () => lab.sh("one", "cat /etc/kubernetes/pki/ca.crt");
  const before = await ca();
  succeeded(await lab.garboard("certs", "rotate-ca", "one", "--yes"));
  expect(await ca()).not.toContain(before);
  await lab.connect("one");
  expect(await readyNodes(lab)).toEqual(["one"]);
});
