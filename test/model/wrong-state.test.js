import "./mocks.js";
import { expect, test } from "vitest";
import { apply, backupEtcd, deleteCluster, plan, renewCertificates, rotateCa, status } from "../../src/index.ts";
import { createCa } from "../../src/pki/certificates.ts";
import { isKnown, withNext } from "../../src/state/generations.ts";
import { resealed } from "../support/state.js";
import { refusals } from "../support/world.js";
import { running } from "./operator.js";

const PKI = "/etc/kubernetes/pki";

test("generations go up under a clock that goes back, and old ones stay known", () => {
  let generations = { since: 1000, known: [] };
  const all = [];
  for (let i = 0; i < 500; i++) {
    generations = withNext(generations, i % 2 ? 0 : 2000 + 10 * i);
    all.push(generations.known.at(-1));
  }
  expect(all).toEqual([...new Set(all)].sort((a, b) => a - b));
  expect(all.filter((one) => !isKnown(generations, one))).toEqual([]);
  expect([generations.known.length, isKnown(generations, all.at(-1) - 5)]).toEqual([200, false]);
});

test("a copy from before a rotation is refused by every verb, also if no host notes generations", async () => {
  const operator = await running([1], [6]);
  const copy = new Map(operator.site.documents);
  await operator.run(rotateCa);
  operator.site.documents = copy;
  const verbs = [plan, apply, rotateCa, renewCertificates, backupEtcd];
  for (const verb of [...verbs, deleteCluster]) {
    expect(await refusals(operator.run(verb))).toEqual([expect.stringContaining("is older than the cluster")]);
  }
  expect((await operator.run(status)).faults[0].cause).toBe("state");

  for (const { markers } of operator.site.hosts)
    for (const one of markers) if (/generation/.test(one)) markers.delete(one);
  for (const verb of verbs) {
    expect((await refusals(operator.run(verb)))[0]).toMatch(
      /is not the state's.*the state is damaged, or an older copy/,
    );
  }
});

test("two copies that have each changed the cluster refuse each other", async () => {
  const operator = await running([1], [6]);
  const { site } = operator;
  const copy = new Map(site.documents);
  await operator.edit([1], [6], { spec: { deletionProtection: true } }).run(apply);
  // The copy is used while the only host that knows better is off.
  site.documents = copy;
  const record = JSON.parse(copy.get("cluster.json"));
  record.generations.known.push(Date.now() + 1000);
  copy.set("cluster.json", resealed(record));
  expect(await refusals(operator.run(apply))).toEqual([expect.stringContaining("has parted from the cluster")]);
});

test.each(["ca.key", "ca.crt", "etcd/ca.key", "front-proxy-ca.key", "sa.key", "sa.pub", "encryption.yaml"])(
  "%s is not replaced once it has been changed on the host, and is put back once it has gone",
  async (name) => {
    const operator = await running([1]);
    const file = operator.host(1).list.find(({ path }) => path === `${PKI}/${name}`);
    file.digest = "another";
    expect(await refusals(operator.run(apply))).toEqual([
      `h1: a CA or key there is not the state's (${file.path}): it was changed on the host`,
    ]);
    file.digest = undefined;
    expect((await operator.run(plan)).changes[0].reasons).toContain(`${file.path} was deleted on the host`);
  },
);

test("a CA that a worker has been given to trust is not taken away", async () => {
  const operator = await running([1], [6]);
  operator.host(6).trusts["ca.crt"] += (await createCa("another")).cert;
  expect(await refusals(operator.run(apply))).toEqual([expect.stringMatching(/^h6: .*ca\.crt.*changed on the host/)]);
});
