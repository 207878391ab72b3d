import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { readyNodes } from "../support/hosts.js";
import { groups, Site } from "../support/openstack/site.js";
import { succeeded } from "../support/run.js";
import { checkWorkload } from "../support/workload.js";

// Servers that boot, behind a bastion and a load balancer, with their security groups in force. The tests run in order.
// CI has time for one control plane; the soak run has three, and goes on to growth, repairs and rolling replacements.

const isSoak = process.env.GARBOARD_SOAK === "1";
const CONTROL_PLANES = isSoak ? 3 : 1;
const WORKERS = isSoak ? 2 : 1;
const LONG = 25 * 60_000;
const ROLLED = { flavor: "m1.medium", affinity: "soft-anti-affinity" };
const site = new Site();
const { lab } = site;
let before;
let file;

const describe = (openstack, all) => site.file("shop", { openstack: { loadBalancer: {}, ...openstack }, groups: all });
const named = (group, ...numbers) => numbers.map((n) => `${group}-${n}-shop`);
const upTo = (n) => Array.from({ length: n }, (_, i) => i + 1);
const nodeServers = async () => (await site.servers()).filter(({ name }) => !name.startsWith("bastion"));

/** By way of a saved plan, which must cover every pass. Then every server but the bastion is a Ready node, every node has a server, and nothing is left to do. */
async function apply(openstack, all, meanwhile) {
  file = await describe(openstack, all);
  const saved = join(lab.folder, "plan.json");
  expect((await site.garboard("plan", "-f", file, "--out", saved)).status).toBe(2);
  const running = site.start(["apply", "--plan", saved]);
  await meanwhile?.(running);
  const result = await running.done;
  succeeded(result);
  await lab.connect("shop");
  const names = (await nodeServers()).map(({ name }) => name);
  expect((await lab.get("nodes")).items.map(({ metadata }) => metadata.name)).toEqual(names);
  await expect.poll(() => readyNodes(lab)).toEqual(names);
  expect((await site.garboard("plan", "-f", file)).stdout).toBe("shop: no changes\n");
  return result;
}

beforeAll(async () => {
  await site.up({ boots: true });
  before = await site.project.inventory();
});
afterEach(() => expect(site.hypervisor.errors).toEqual([]));
afterAll(() => site.down());

test("apply ends with a cluster that works through the load balancer", { timeout: LONG }, async () => {
  // The last worker does not boot until the first has a kubelet, so apply must go on without it.
  if (isSoak) site.hypervisor.held.add("worker-2-shop");
  await apply({}, groups(CONTROL_PLANES, WORKERS, 1), async ({ until }) => {
    await until(/worker-1-shop: join/);
    site.hypervisor.held.clear();
  });
  const [balancer] = await site.list("load-balancer", "/loadbalancers", "loadbalancers");
  const addresses = await site.list("network", "/floatingips", "floatingips");
  const { floating_ip_address: address } = addresses.find(({ port_id }) => port_id === balancer.vip_port_id);
  expect(parse(await readFile(lab.kubeconfig, "utf8")).clusters[0].cluster.server).toBe(`https://${address}:6443`);
  expect(await checkWorkload(lab.kubectl)).toEqual([
    ...named("control", ...upTo(CONTROL_PLANES)),
    ...named("worker", ...upTo(WORKERS)),
  ]);

  const certificate = new X509Certificate(
    await site.hypervisor.sh("control-1-shop", "cat /etc/kubernetes/pki/apiserver.crt"),
  );
  expect(certificate.checkIP(balancer.vip_address)).toBe(balancer.vip_address);
  const [server] = await nodeServers();
  expect((await lab.get("node", server.name)).spec.providerID).toBe(`openstack:///${server.id}`);
});

test("the key in a server's user data is no longer its host key", async () => {
  for (const { id, name } of await site.servers()) {
    const { server } = await site.cloud.admin.call("compute", "GET", `/servers/${id}`);
    const firstBoot = parse(Buffer.from(server["OS-EXT-SRV-ATTR:user_data"], "base64").toString()).ssh_keys
      .ed25519_public;
    expect(firstBoot).toMatch(/^ssh-ed25519 /);
    const shown = await site.hypervisor.sh(name, "ssh-keyscan -t ed25519 127.0.0.1");
    expect(shown).toContain("ssh-ed25519");
    expect(shown).not.toContain(firstBoot.split(" ")[1]);
  }
});

test("commands without the file reach the nodes, and need no login to the cloud", async () => {
  const status = JSON.parse(succeeded(await lab.garboard("status", "shop", "-o", "json")));
  expect(status.nodes).toHaveLength(CONTROL_PLANES + WORKERS);
  expect(succeeded(await lab.garboard("exec", "shop", "--group", "worker", "--", "id", "-un"))).toMatch(
    /worker-1-shop.*(root|garboard)/,
  );
});

if (isSoak) {
  test("it grows by a worker, which another that finds no host does not hold up", { timeout: LONG }, async () => {
    const all = groups(CONTROL_PLANES, WORKERS + 1, 1);
    const { flavor } = await site.cloud.admin.call("compute", "POST", "/flavors", {
      flavor: { name: `huge-${site.project.projectName}`, vcpus: 1, ram: 1024, disk: 2_000_000_000 },
    });
    const doomed = { name: "huge", role: "worker", size: 1, openstack: { flavor: flavor.id } };
    const { stderr } = await site.garboard("apply", "-f", await describe({}, [...all, doomed]), "--yes");
    await site.cloud.admin.call("compute", "DELETE", `/flavors/${flavor.id}`);
    expect(stderr).toContain("error: huge-1-shop: its server failed: No valid host");
    expect(await readyNodes(lab)).toContain(`worker-${WORKERS + 1}-shop`);
    await apply({}, all);
  });

  test("it rolls to a new flavor, adding each server before it drains and deletes one", { timeout: LONG }, async () => {
    await lab.kubectl(["create", "configmap", "witness"]);
    const rolled = CONTROL_PLANES + WORKERS + 2;
    site.proxy.reset();
    await apply(ROLLED, groups(CONTROL_PLANES, WORKERS + 1, 1));

    const writes = site.proxy.requests.filter(
      ({ method, path }) => method !== "GET" && /\/servers(\/[^/]+)?$/.test(path),
    );
    expect(writes.map(({ method }) => method)).toEqual(upTo(rolled).flatMap(() => ["POST", "DELETE"]));
    const servers = await site.servers();
    expect(servers.filter(({ flavor }) => flavor.original_name === "m1.medium")).toHaveLength(rolled);
    expect(servers).toHaveLength(rolled);
    expect((await lab.get("configmap", "witness")).metadata.name).toBe("witness");
    expect(await checkWorkload(lab.kubectl)).toHaveLength(CONTROL_PLANES + WORKERS + 1);
  });

  test("a control plane in ERROR and a worker deleted by hand are replaced", { timeout: LONG }, async () => {
    const servers = await nodeServers();
    const [controlPlane, worker] = [servers[0], servers.at(-1)];
    await site.cloud.admin.call("compute", "POST", `/servers/${controlPlane.id}/action`, {
      "os-resetState": { state: "error" },
    });
    await site.project.call("compute", "DELETE", `/servers/${worker.id}`);
    await expect.poll(() => site.hypervisor.running()).toHaveLength(servers.length - 1);
    await apply(ROLLED, groups(CONTROL_PLANES, WORKERS + 1, 1));
    const ids = (await nodeServers()).map(({ id }) => id);
    expect(ids).toHaveLength(servers.length);
    expect(ids.filter((id) => id === controlPlane.id || id === worker.id)).toEqual([]);
  });

  test("with the bastion gone and fewer workers, control planes are reached through a worker", {
    timeout: LONG,
  }, async () => {
    const addons = { cloudController: true, cinderCSI: true };
    const { stderr } = await apply({ ...ROLLED, addons }, groups(CONTROL_PLANES, 1));
    expect(stderr).not.toContain("it is unreachable, so it is not reset");
    expect(await site.servers()).toHaveLength(CONTROL_PLANES + 1);
    const { data } = (await lab.get("secrets", "--namespace", "kube-system")).items.find(
      (one) => one.data?.["cloud.conf"],
    );
    const setting = (name) => new RegExp(`application-credential-${name} *= *"(.*)"`).exec(atob(data["cloud.conf"]))[1];
    const identity = {
      methods: ["application_credential"],
      application_credential: { id: setting("id"), secret: setting("secret") },
    };
    const { token } = await site.project.call("identity", "POST", "/auth/tokens", { auth: { identity } });
    expect(token.project.id).toBe(site.project.id);
  });
}

test("delete leaves the project as it was", async () => {
  await site.remove("shop");
  expect(await site.project.inventory()).toEqual(before);
});
