import { afterAll, beforeAll, expect, test } from "vitest";
import { EtcdCluster } from "../support/etcd-hosts.js";
import { etcdView } from "../support/hosts.js";
import { Lab } from "../support/lab.js";

// A move of etcd to the control plane is cut off while that is a learner, and the host then breaks. The tests run in order.

const lab = new Lab();
const cluster = new EtcdCluster(lab, { planes: ["cp"], workers: [], etcdHosts: ["e-1"] });

async function moveUntilPromotion() {
  const run = lab.start(["apply", "-f", await cluster.write({ etcdHosts: [] }), "--yes", "-o", "json"]);
  await run.until(/^(?=.*"step-started").*"cp\/promote"/m);
  run.child.kill("SIGKILL");
  await run.done;
  const { members } = await etcdView(lab, "e-1");
  expect(members.map(({ name, learner }) => `${name} ${learner}`)).toEqual(["cp true", "e-1 false"]);
}

beforeAll(async () => {
  await lab.up(["cp", "e-1"]);
  await cluster.create();
});
afterAll(() => cluster.destroy());

test("a learner that has stopped along with its kubelet and containerd is added again", async () => {
  await moveUntilPromotion();
  await lab.sh("cp", "systemctl stop kubelet containerd; pkill -KILL -x etcd");
  await moveUntilPromotion();
});

test("one apply brings back the API server beside a learner, and finishes the move", async () => {
  await cluster.change(async () => {
    await lab.sh("cp", "systemctl stop kubelet; pkill -KILL -x kube-apiserver");
    await cluster.apply();
  });
});
