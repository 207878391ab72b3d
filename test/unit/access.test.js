import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { singleSignOn } from "../../src/access/credentials.ts";
import { following } from "../../src/access/registry.ts";
import { adviseOnScope, readLifetime } from "../../src/access/request.ts";
import { grantAccess, revokeAccess } from "../../src/operations/access.ts";
import { kubeconfig } from "../../src/operations/kubeconfig.ts";
import { copyState } from "../../src/operations/state.ts";
import { FolderStore } from "../../src/state/folder-store.ts";
import { GrantStore } from "../../src/state/grants.ts";
import { State } from "../../src/state/state.ts";
import { problemsOf, scratch } from "../support/files.js";
import { copyOldState, oldDocument } from "../support/state.js";
import { fileOf } from "../support/world.js";

const OIDC = { issuer: "https://id.example.com", clientId: "kubernetes" };
const grantOf = (id, more) => ({ id, user: "ann", role: "view", namespaces: [], created: "2026-01-01", ...more });

test.each([
  [grantAccess, { role: "view" }, /either a user or a group/],
  [grantAccess, { role: "view", user: "a", group: "b" }, /either a user or a group/],
  [grantAccess, { role: "view", group: "b", ttl: "1h" }, /until it is revoked/],
  ...["", " ann", "ann\n", "a\u202eb", "x".repeat(257)].map((user) => [revokeAccess, { user }, /not a user's name/]),
  ...["8", "0h", "-1h", "1.5h", "1y", ""].map((ttl) => [
    grantAccess,
    { role: "view", user: "a", ttl },
    /not a lifetime/,
  ]),
  [kubeconfig, { emergency: true, days: 2 }, /a day at most/],
  [kubeconfig, { emergency: true, ttl: "25h" }, /a day at most/],
  [kubeconfig, { days: 0 }, /cannot last 0 days/],
  [kubeconfig, { days: 1, ttl: "1h" }, /both give the lifetime/],
  [kubeconfig, { oidc: true, days: 1 }, /the provider gives the credential/],
])("a bad request is refused before the state is read: %#", async (verb, options, message) => {
  const [problem] = await problemsOf(verb({ name: "prod", home: scratch(), ...options }));
  expect(problem).toMatchObject({ code: "invalid-option", message: expect.stringMatching(message) });
});

test("a lifetime may have several units", () => {
  expect(["90s", "1h30m", "90d"].map(readLifetime)).toEqual([90e3, 5400e3, 90 * 86400e3]);
});

test("a role that may run pods in kube-system is called what it is", () => {
  const rules = [{ apiGroups: [""], resources: ["pods"], verbs: ["create"] }];
  const scopes = [[], ["kube-system"], ["shop"]];
  expect(scopes.map((namespaces) => adviseOnScope({ role: "edit", namespaces }, rules).length)).toEqual([1, 1, 0]);
});

test("the state never follows the cluster to more rights, and leaves alone a grant that is being made", () => {
  const before = [grantOf("a", { namespaces: ["shop"] }), grantOf("b", { namespaces: ["shop"] }), grantOf("c")];
  const live = [grantOf("a", { namespaces: ["shop", "blog"] }), grantOf("b"), grantOf("c", { role: "edit" })];
  expect(following([...before, grantOf("new")], before, live, 0)).toEqual([
    before[0],
    { ...before[1], hasEnded: true },
    { ...before[2], hasEnded: true },
    grantOf("new"),
  ]);
});

test("grants move with the state, end if they have ended in either copy, and go with the cluster", async () => {
  const [from, to] = [copyOldState(scratch()), copyOldState(scratch())];
  const { id } = oldDocument("cluster.json");
  const storeIn = (folder) => new GrantStore(new FolderStore(folder), "prod");
  const { signal } = new AbortController();
  await storeIn(from).update(id, () => [grantOf("a"), grantOf("b", { hasEnded: true }), grantOf("c")], signal);
  await storeIn(to).update(id, () => [grantOf("a", { hasEnded: true }), grantOf("b")], signal);
  await copyState({ home: scratch(), state: from, to, move: true });
  expect((await storeIn(to).read(id)).flatMap((grant) => (grant.hasEnded ? [] : grant.id))).toEqual(["c"]);
  expect(await storeIn(to).read("another cluster of this name")).toEqual([]);
  await new State(new FolderStore(to), "prod").erase();
  expect([from, to].map((folder) => readdirSync(join(folder)))).toEqual([[".locks"], [".locks"]]);
});

test.each([
  [{ issuer: "http://id.example.com" }, /https:/],
  [{ issuer: "https://id.example.com/.well-known/openid-configuration" }, /leave out/],
  [{ clientId: "$(HOME)" }, /one line/],
])("access.oidc refuses %j", async (change, hint) => {
  const problems = await problemsOf(fileOf([1], [], { access: { oidc: { ...OIDC, ...change } } }));
  expect(problems).toMatchObject([{ hint: expect.stringMatching(hint), at: { line: expect.any(Number) } }]);
});

test("access.oidc refuses the API server's own flags for it", async () => {
  const apiServer = { extraArgs: [{ name: "oidc-groups-prefix", value: "" }] };
  const kubeadm = { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", apiServer };
  const problems = await problemsOf(fileOf([1], [], { access: { oidc: OIDC } }, kubeadm));
  expect(problems).toMatchObject([{ message: expect.stringContaining("--oidc-groups-prefix clashes") }]);
});

test("a kubeconfig for single sign-on asks for the scopes of its claims, or for the file's", async () => {
  const scopesOf = async (more) => (await singleSignOn({ ...OIDC, ...more })).exec.args.slice(4);
  const claims = { usernameClaim: "email", groupsClaim: "groups" };
  expect(await scopesOf(claims)).toEqual(["--oidc-extra-scope=email", "--oidc-extra-scope=groups"]);
  expect(await scopesOf({ ...claims, scopes: [] })).toEqual([]);
});
