import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { checkAccess, grantView, listPods } from "../support/access.js";
import { startProvider } from "../support/identity-provider.js";
import { Lab } from "../support/lab.js";
import { run, succeeded } from "../support/run.js";

// Three control planes, with single sign-on from the start. The tests run in order.

const PLANES = ["cp-1", "cp-2", "cp-3"];
const lab = new Lab();
let provider, file;

const names = async () =>
  JSON.parse(succeeded(await lab.garboard("access", "list", "one", "-o", "json"))).map(
    ({ user, group }) => user ?? group,
  );

async function asDeveloper() {
  const { server } = parse(await readFile(lab.kubeconfig, "utf8")).clusters[0].cluster;
  const token = await provider.token("dev@example.com");
  const flags = ["--kubeconfig", "/dev/null", "--insecure-skip-tls-verify", "--server", server, "--token", token];
  return listPods(lab, "default", ...flags);
}

beforeAll(async () => {
  await lab.up(PLANES);
  const place = { address: lab.network.gateway, inside: (...command) => lab.network.inside(...command) };
  provider = await startProvider(join(lab.folder, "provider"), { "dev@example.com": ["developers"] }, place);
  const { issuer, caFile } = provider;
  const oidc = { issuer, caFile, clientId: "kubernetes", groupsClaim: "groups" };
  file = await lab.file("one", { access: { oidc }, groups: lab.groups(PLANES) });
  await lab.apply(file);
});
afterAll(async () => {
  await provider?.stop();
  await lab.down();
});

test("a token from the provider gets its group's role", async () => {
  await expect.poll(asDeveloper, { timeout: 30_000 }).toBe("Forbidden");
  succeeded(await lab.garboard("access", "grant", "one", "--group", "developers", "--role", "view"));
  expect(await asDeveloper()).toBe("allowed");
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("one: no changes\n");
});

test("a restore deletes a revoked grant before the API server starts, and keeps those made since", async () => {
  const access = await checkAccess(lab, "one");
  const backup = join(lab.folder, "backup.tar");
  succeeded(await lab.garboard("etcd", "backup", "one", "--out", backup));
  await access.revoke();
  const restored = await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--yes", "--verbose");
  succeeded(restored);
  expect(restored.stderr).toMatch(/deleted \/registry\/rolebindings\/default\/garboard:grant:/);
  await access.checkRestored();
  expect((await lab.get("nodes")).items).toHaveLength(3);
  await expect.poll(asDeveloper, { timeout: 30_000 }).toBe("allowed");
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("one: no changes\n");
});

test("a machine that cannot reach the API's port goes through SSH", async () => {
  const rule = (action) =>
    run(lab.network.inside("iptables", action, ..."OUTPUT -p tcp --dport 6443 -j REJECT".split(" ")));
  await rule("-A");
  const granted = await lab.garboard("kubeconfig", "one", "--user", "remote").finally(() => rule("-D"));
  expect(granted).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("no API server answers this machine directly"),
  });
  expect(succeeded(await lab.garboard("access", "revoke", "one", "--user", "remote"))).toBe(
    "remote: 1 grant revoked\n",
  );
});

test("with a control plane just powered off, a grant is made and revoked through another", async () => {
  await lab.powerOff("cp-1");
  await lab.connect("one");
  expect(await readFile(lab.kubeconfig, "utf8")).not.toContain(`${lab.address("cp-1")}:`);
  const visitor = await grantView(lab, "one", "visitor");
  expect(await visitor()).toBe("allowed");
  succeeded(await lab.garboard("access", "revoke", "one", "--user", "visitor"));
  expect(await visitor()).toBe("Forbidden");
  expect(await names()).toEqual([expect.any(String), "developers", "newcomer"]);
});

test("delete leaves neither the provider's CA nor the list of grants", async () => {
  succeeded(await lab.garboard("delete", "one", "--yes", "--skip-unreachable", "--wait", "0"));
  expect(await lab.sh("cp-2", "find /etc -name 'oidc-ca*'")).toBe("");
  expect(await readdir(join(lab.home, "state"))).toEqual([".locks"]);
});
