import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { applyFederation, deleteFederation, planFederation } from "../../dist/index.js";
import { soon, useBareClusters } from "../support/federation/bare-federation.js";
import { ZONE } from "../support/federation/bind.js";
import { startMoto } from "../support/federation/moto.js";
import { configMap, DOMAIN, leftovers, placement } from "../support/federation/shop.js";
import { problemsOf } from "../support/files.js";

// One federation on bare API servers, whose file and controllers change from test to test.

const lab = useBareClusters();
const { hub, eu, us, links, site, status } = lab;
const NOTES = "/apis/federation.garboard/v1/namespaces/federation/placements/notes";
let spec;

const text = async ({ api }) => (await api.get("/api/v1/namespaces/store/configmaps/note"))?.data.text;
const write = ({ api }, value) =>
  api.apply(placement("notes", { namespace: "store", manifests: [configMap("note", { text: value })] }));
const refusal = async (changes) =>
  (await problemsOf(applyFederation(await lab.options({ ...spec, ...changes })))).map(({ message }) => message).join();
const recordsBelow = async (domain) => (await lab.bind.all()).filter((record) => record.includes(`.${domain} `));

/** Applies the changes, after which the plan must be empty. */
async function change(changes, more = {}) {
  spec = { ...spec, ...changes };
  const options = await lab.options(spec);
  await applyFederation({ ...options, ...more });
  expect((await planFederation(options)).changes).toEqual([]);
}

test("a first apply that is interrupted at each step in turn comes to an end", async () => {
  spec = { controllers: [site(hub)], members: [eu, us].map(site), dnsName: DOMAIN, dns: lab.dns };
  const struck = new Set();
  for (let isDone = false; !isDone; ) {
    const stop = new AbortController();
    const onEvent = ({ type, step }) => {
      if (type === "step-started" && !struck.has(step.id) && struck.add(step.id)) setTimeout(() => stop.abort(), 30);
    };
    isDone = await applyFederation({ ...(await lab.options(spec)), signal: stop.signal, onEvent }).catch((error) => {
      if (!stop.signal.aborted) throw error;
    });
  }
  expect([...struck]).toEqual(
    expect.arrayContaining(["hub/install", "hub/tokens", "hub/controller", "federation/settle"]),
  );
  await change({});
  await write(hub, "one");
  await soon(() => text(eu)).toBe("one");
});

test("a kind and its objects are placed together once `resources` lists them, and a bad object fails the apply", async () => {
  const schema = { openAPIV3Schema: { type: "object", properties: { size: { type: "integer" } } } };
  const names = { kind: "Widget", plural: "widgets" };
  const kind = {
    ...{
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: "widgets.example.test" },
    },
    spec: {
      group: "example.test",
      scope: "Namespaced",
      names,
      versions: [{ name: "v1", served: true, storage: true, schema }],
    },
  };
  const widget = { apiVersion: "example.test/v1", kind: "Widget", metadata: { name: "a" }, size: 3 };
  const placements = [{ name: "widgets", namespace: "widgets", manifests: [widget, kind] }];
  expect(await refusal({ placements })).toMatch(
    /widgets fails in eu-example-test: Widget a: .*`resources` do not list it/,
  );
  await change({ placements, resources: ["customresourcedefinitions.apiextensions.k8s.io", "widgets.example.test"] });
  expect(await us.kubectl(["-n", "widgets", "get", "widget/a", "-o", "jsonpath={.size}"])).toBe("3");
  await change({ placements: [] });
  await soon(() => us.api.get("/api/v1/namespaces/widgets")).toBeUndefined();
});

test("without quorum, the controller changes nothing", async () => {
  for (const cluster of [eu, us]) links.get(cluster).cut(hub.address);
  await soon(() => hub.metrics()).toContain("garboard_federation_active 0\n");
  const serial = await lab.bind.serial();
  await hub.setNode("192.0.2.66");
  await sleep(3000);
  expect([await lab.bind.serial(), (await status()).active]).toEqual([serial, undefined]);
  await hub.setNode();
  for (const link of links.values()) link.mend();
  await soon(status).toMatchObject({ healthy: true });
});

test("the only controller cannot be replaced in one step, and a new standby gets a copy", async () => {
  expect(await refusal({ controllers: ["us"] })).toMatch(/only hub has the placements/);
  await change({ controllers: [site(hub), "us"] });
  expect((await us.api.get(NOTES)).spec.manifests[0].data.text).toBe("one");
});

test("a standby that has missed an edit does not take over", async () => {
  await soon(status).toMatchObject({ active: "hub" });
  links.get(us).cut(hub.address);
  await write(hub, "two");
  await soon(async () => (await status()).clusters[1].trouble).toContain("its copy of the placements is behind");
  hub.pod.child.kill("SIGSTOP");
  await sleep(15_000);
  expect([(await status()).active, await text(eu)]).toEqual([undefined, "two"]);
  hub.pod.child.kill("SIGCONT");
  links.get(us).mend();
  await soon(status).toMatchObject({ healthy: true });
  expect([await text(eu), await text(us)]).toEqual(["two", "two"]);
});

test("when the active controller's placements are erased, the standby takes over with its own", async () => {
  const { uid } = (await eu.api.get("/api/v1/namespaces/store/configmaps/note")).metadata;
  const [active, standby] = (await status()).active === "hub" ? [hub, us] : [us, hub];
  await active.kubectl(["delete", "crd", "placements.federation.garboard"]);
  await soon(status).toMatchObject({ active: standby.name });
  await change({});
  await soon(() => active.api.get(NOTES)).toBeDefined();
  expect((await eu.api.get("/api/v1/namespaces/store/configmaps/note")).metadata.uid).toBe(uid);
});

test("a controller leaves, a member is renamed, and the records move to a new name", async () => {
  const members = [{ ...site(eu), name: "europe" }, site(us)];
  await change({ controllers: ["us"], members, dnsName: `new.${ZONE}` });
  expect(await leftovers(hub.kubectl)).toEqual([]);
  expect(await eu.kubectl(["-n", "federation", "get", "serviceaccounts", "-o", "name"])).toBe(
    "serviceaccount/controller-us\n",
  );
  expect(await us.kubectl(["-n", "federation", "get", "clusterprofiles,secrets", "-o", "name"])).not.toMatch(
    /eu-example|hub/,
  );
  expect([await recordsBelow(DOMAIN), await lab.bind.dig(`api.new.${ZONE}`), await text(eu)]).toEqual([
    [],
    [us.address],
    "two",
  ]);
});

test("when the last copy of the placements is erased, nothing is pruned", async () => {
  await us.kubectl(["delete", "crd", "placements.federation.garboard"]);
  await change({});
  await sleep(3000);
  expect([await us.api.get(NOTES), await text(eu), await text(us)]).toEqual([undefined, "two", "two"]);
  await write(us, "three");
  await soon(() => text(eu)).toBe("three");
});

test("the controller publishes through Route 53, and then nowhere", async () => {
  const moto = await startMoto();
  onTestFinished(moto.stop);
  await change({ dns: moto.access });
  expect([await recordsBelow(`new.${ZONE}`), await moto.all()]).toEqual([
    [],
    expect.arrayContaining([`api.new.${ZONE} A ${us.address}`]),
  ]);
  await change({ dns: undefined, dnsName: undefined });
  expect((await moto.all()).filter((record) => record.includes(".new."))).toEqual([]);
});

test("a member that is gone leaves only when that is asked for, and delete then ends the rest", async () => {
  await eu.server.stop();
  expect(await refusal({ members: [site(us)] })).toMatch(/europe is to leave, and cannot be reached/);
  await change({ members: [site(us)] }, { skipUnreachable: true });
  await deleteFederation({ home: lab.folder, name: "shop", yes: true, workloads: "keep" });
  expect([await leftovers(us.kubectl), await text(us)]).toEqual([[], "three"]);
});
