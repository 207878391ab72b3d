import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import { addonDigest } from "../../src/addons/addon.ts";
import { objectDigest } from "../../src/cluster/addons/digests.ts";
import { stampOf } from "../../src/kube/apply/index.ts";
import { startAddonSite } from "../support/addon-site.js";
import { problemsOf, scratch, write } from "../support/files.js";
import { writeTree } from "../support/images.js";
import { claim, service, WIDGETS } from "../support/shop.js";

const folder = mkdtempSync(join(tmpdir(), "garboard-addons-"));
let site;
let ns;
let count = 0;
beforeAll(async () => {
  site = await startAddonSite(folder);
});
afterAll(async () => {
  await site?.stop();
  rmSync(folder, { recursive: true });
});
beforeEach(async () => {
  ns = `test-${++count}`;
  await site.api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: ns } });
});
afterEach(async () => {
  vi.unstubAllEnvs();
  await site.kubectl(["delete", "configmaps,secrets", "--all", "--wait=false", "-n", "kube-system"]);
});

const kubectl = (args, input) => site.kubectl(["-n", ns, ...args], input);
const get = async (...args) =>
  JSON.parse((await kubectl(["get", ...args, "--ignore-not-found", "--show-managed-fields", "-o", "json"])) || "null");
const patch = (what, body) => kubectl(["patch", what, "--type=merge", "-p", JSON.stringify(body)]);
const map = (name, data, more) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, ...more }, data });
const secret = (name, stringData, more) => ({
  apiVersion: "v1",
  kind: "Secret",
  metadata: { name, ...more },
  stringData,
});
const dataOf = async (name) =>
  Object.fromEntries(Object.entries((await get("secret", name)).data).map(([key, value]) => [key, atob(value)]));
const hook = (events, more) => ({ annotations: { "helm.sh/hook": events, ...more } });
const crd = (word) => JSON.parse(JSON.stringify(WIDGETS).replaceAll("shop.test", `${word}.${ns}.test`));

/** With no node, a Job passes if it needs no pod, and otherwise runs into its deadline. */
const job = (name, completions, metadata, spec) => ({
  ...{ apiVersion: "batch/v1", kind: "Job", metadata: { name, ...metadata } },
  spec: {
    ...{ completions, activeDeadlineSeconds: completions === 0 ? undefined : 1, ...spec },
    template: { spec: { restartPolicy: "Never", containers: [{ name: "a", image: "a" }] } },
  },
});
const jobByValue = (metadata, slow = {}) =>
  `{{ if .Values.pass }}\n${JSON.stringify(job("seed", 0, metadata))}\n{{ else }}\n${JSON.stringify(job("seed", 1, metadata, slow))}\n{{ end }}\n`;

const manifests = async (objects, more) => ({
  ...{ name: "app", namespace: ns, timeout: "1m", ...more },
  manifests: [await writeTree(scratch(), { "all.yaml": objects })],
});
const chart = async (files, more, version = "1.0.0") => ({
  ...{ name: "app", namespace: ns, timeout: "1m", ...more },
  chart: await writeTree(scratch(), { "Chart.yaml": { apiVersion: "v2", name: "app", version }, ...files }),
});

async function applied(entries, spec) {
  const result = await site.apply(entries, spec);
  expect(result.problems).toEqual([]);
  expect(await site.plan(entries, spec)).toEqual([]);
  return result.reasons;
}

async function copies() {
  const all = await site.api.list("/api/v1/namespaces/kube-system/secrets", { labelSelector: "garboard/copy-for" });
  return all.map(({ data }) => JSON.parse(atob(data["copy.json"])));
}

describe("a Helm release that was installed by hand", () => {
  const FILES = {
    "values.yaml": { extra: false, colour: "red", db: { password: "" } },
    "templates/settings.yaml": map("settings", { colour: "{{ .Values.colour }}" }),
    "templates/login.yaml": secret("login", { password: "{{ .Values.db.password }}" }),
    "templates/extra.yaml": `{{ if .Values.extra }}\n${JSON.stringify(service("extra", "a", "hi")[0])}\n{{ end }}\n`,
  };
  const byHand = (entry, ...flags) => site.helm("install", "app", entry.chart, "-n", ns, ...flags);

  test.each(["true", "false"])(
    "stops the plan with the lines to add, and with them is taken over whole (server-side: %s)",
    async (isServerSide) => {
      const entry = await chart(FILES, { wait: false });
      await byHand(entry, "--set=extra=true,colour=red,db.password=hunter2-x", `--server-side=${isServerSide}`);
      const { uid } = (await get("deployment/extra")).metadata;
      const [problem, ...others] = await problemsOf(site.plan([entry]));
      expect(others).toEqual([]);
      expect(problem).toMatchObject({
        message: expect.stringMatching(/would wipe: db.password, extra$/),
        at: { line: expect.any(Number) },
      });
      expect(JSON.stringify(problem)).not.toContain("hunter2");
      const lines = parse(problem.hint.slice(problem.hint.indexOf("\n")));
      expect(lines).toEqual({ values: { extra: true }, secretValues: { db: { password: { env: "DB_PASSWORD" } } } });

      vi.stubEnv("DB_PASSWORD", "hunter2-x");
      const whole = { ...entry, ...lines };
      expect(await applied([whole])).toEqual([`take over the Helm release ${ns}/app as it is, and keep a copy`]);
      expect((await copies()).map(({ metadata }) => metadata.name)).toEqual(["sh.helm.release.v1.app.v1"]);
      await patch("configmap/settings", { data: { colour: "green" } });
      expect(await applied([whole])).toEqual([`ConfigMap ${ns}/settings was edited: colour in its data`]);
      expect((await get("configmap/settings")).data).toEqual({ colour: "red" });

      expect(await applied([])).toEqual(["stop managing its Helm release, which stays: garboard did not install it"]);
      expect((await get("deployment/extra")).metadata.uid).toBe(uid);
      expect(await dataOf("login")).toEqual({ password: "hunter2-x" });
      expect(await site.helm("list", "-n", ns)).toMatch(/app\s.*deployed/);
    },
  );

  test("another chart, or an edited object, stops the plan until it is overwritten by name", async () => {
    const entry = await chart(FILES);
    await byHand(entry);
    const first = async (one) => (await problemsOf(site.plan([one])))[0];
    expect((await first(await chart(FILES, {}, "2.0.0"))).hint).toContain("`version: 1.0.0`");
    expect((await first(await chart({ "values.yaml": FILES["values.yaml"] }))).message).toMatch(
      /with another templates\//,
    );
    expect((await first(await chart({ ...FILES, "values.yaml": { colour: "blue" } }))).message).toMatch(
      /another values.yaml/,
    );
    await patch("configmap/settings", { data: { colour: "green" } });
    expect((await first(entry)).hint).toContain('data.colour: "green"');
    const reasons = await applied([{ ...entry, values: { colour: "blue" }, overwrite: [`ConfigMap ${ns}/settings`] }]);
    expect(reasons).toEqual(
      expect.arrayContaining(["set the values colour", `replace data.colour of ConfigMap ${ns}/settings`]),
    );
    expect((await copies()).find(({ kind }) => kind === "ConfigMap").data).toEqual({ colour: "green" });
  });

  test("in place of garboard's own is told apart from it", async () => {
    const entry = await chart(FILES);
    await applied([entry]);
    await site.helm("upgrade", "app", entry.chart, "-n", ns, "--set=colour=blue");
    expect(await site.plan([entry])).toEqual(["its release was changed by hand", "wipe the values colour"]);
    await site.helm("uninstall", "app", "-n", ns);
    expect((await site.faults())[0].message).toContain("its Helm release is gone");
    await byHand(entry, "--set=colour=blue");
    expect((await problemsOf(site.plan([entry])))[0].message).toContain("would wipe: colour");
    await applied([]);
    expect((await get("configmap/settings")).data).toEqual({ colour: "blue" });
  });
});

describe("an object that somebody else made", () => {
  test("stops the plan if a value would be replaced, is copied, and outlives the add-on", async () => {
    const [web] = service("web", "a", "hi");
    web.spec.template.spec.containers[0].resources = { limits: { cpu: "0.5" } };
    for (const one of [map("settings", { colour: "green", own: "x" }), secret("login", { a: "hunter2-x" }), web])
      await kubectl(["apply", "-f", "-"], one);
    const entry = await manifests(
      [map("settings", { colour: "red" }), secret("login", { a: "changeme" }), web, map("new", {})],
      { wait: false },
    );
    const problems = await problemsOf(site.plan([entry]));
    expect(problems.map(({ hint }) => hint.split("\n").at(-1).trim())).toEqual([
      'data.colour: "green"',
      "data.a: ********",
    ]);

    await applied([{ ...entry, overwrite: [`ConfigMap ${ns}/settings`, `Secret ${ns}/login`] }]);
    expect((await get("configmap/settings")).data).toEqual({ colour: "red", own: "x" });
    expect((await copies()).find(({ kind }) => kind === "Secret").data).toEqual({ a: btoa("hunter2-x") });
    await applied([{ ...entry, name: "moved" }]);
    expect(await applied([])).toContain(`keep Deployment ${ns}/web: this add-on did not make it`);
    expect((await kubectl(["get", "configmaps,secrets,deployments", "-o", "name"])).split("\n")).toEqual([
      "configmap/settings",
      "secret/login",
      "deployment.apps/web",
      "",
    ]);
  });

  test("is not replaced or deleted by a chart, also one that follows manifests, and neither is a CRD", async () => {
    const own = crd("a");
    own.spec.versions[0].schema.openAPIV3Schema.description = "mine";
    for (const one of [own, map("theirs", { a: "mine" })]) await kubectl(["create", "-f", "-"], one);
    await applied([await manifests([map("ours", { a: "1" })])]);
    const { uid } = (await get("configmap/ours")).metadata;
    const files = { "crds/a.yaml": crd("a"), "templates/ours.yaml": map("ours", { a: "2" }) };
    const refusal = async (theirs) =>
      (await site.apply([await chart({ ...files, "templates/theirs.yaml": theirs })])).problems[0];
    expect((await refusal(map("theirs", { a: "2" }))).hint).toContain('data.a: "mine"');
    expect((await refusal(map("theirs", { a: "mine" }, hook("pre-install")))).message).toContain(
      "would be deleted for a hook",
    );
    await applied([await chart({ ...files, "templates/theirs.yaml": map("theirs", { a: "mine" }) })]);
    expect((await copies()).map(({ metadata }) => metadata.name)).toEqual(["theirs"]);
    expect(await get("configmap/ours")).toMatchObject({ metadata: { uid }, data: { a: "2" } });
    await applied([]);
    expect([await get("configmap/ours"), (await get("configmap/theirs")).data]).toEqual([null, { a: "mine" }]);
    expect((await get("crd", own.metadata.name)).spec.versions).toEqual(own.spec.versions);
  });
});

describe("a hook or a Job that fails", () => {
  const DATA = {
    "templates/data.yaml": claim("data"),
    "templates/password.yaml": secret("password", { a: "{{ randAlphaNum 12 }}" }, hook("pre-install")),
  };
  const seeded = async () => (await get("job/seed"))?.status.conditions?.some(({ type }) => type === "Complete");

  test.each([
    ["post-install", {}],
    ["post-install", { "helm.sh/hook-delete-policy": "hook-failed" }],
    ["pre-install", { "helm.sh/hook-weight": "-1", "helm.sh/hook-delete-policy": "never" }],
  ])("a %s hook with %j fails until it passes, and no data is lost", async (event, more) => {
    const entry = await chart({ ...DATA, "templates/seed.yaml": jobByValue(hook(event, more)) });
    const held = async () => [(await get("pvc/data"))?.metadata.uid, (await get("secret/password"))?.data];
    expect((await site.apply([entry])).problems).toHaveLength(1);
    const before = await held();
    for (let i = 0; i < 2; i++) {
      expect((await site.apply([entry])).problems.map(({ message }) => message)).toEqual([
        `the Job ${ns}/seed has failed`,
      ]);
    }
    expect((await site.faults())[0].message).toBe(`the add-on app has failed: the Job ${ns}/seed has failed`);
    await applied([{ ...entry, values: { pass: true } }]);
    expect(await seeded()).toBe(true);
    expect(await held()).toEqual(event === "post-install" ? before : [expect.any(String), expect.any(Object)]);
    expect(await site.faults()).toEqual([]);

    await kubectl(["delete", "job/seed"]);
    await applied([{ ...entry, values: { pass: true, other: 1 } }]);
    expect(await get("job/seed")).toBeNull();
  });

  test("so does a post-upgrade hook, also one that Helm leaves in place", async () => {
    const metadata = hook("post-upgrade", { "helm.sh/hook-delete-policy": "hook-succeeded" });
    const entry = await chart({ ...DATA, "templates/seed.yaml": jobByValue(metadata) });
    await applied([entry]);
    for (let i = 0; i < 2; i++) expect((await site.apply([{ ...entry, values: { a: 1 } }])).problems).toHaveLength(1);
    await applied([{ ...entry, values: { pass: true } }]);
  });

  test("an install that is killed during its hook still owes it", async () => {
    const entry = await chart({
      ...DATA,
      "templates/seed.yaml": jobByValue(hook("post-install"), { activeDeadlineSeconds: 600 }),
    });
    const stop = new AbortController();
    const running = site.apply([entry], { signal: stop.signal });
    await expect.poll(() => get("job/seed"), { timeout: 60_000 }).not.toBeNull();
    stop.abort(new Error("killed"));
    await running;
    const password = await dataOf("password");
    expect((await site.faults())[0].message).toContain("interrupted");
    await applied([{ ...entry, values: { pass: true } }]);
    expect([await seeded(), await dataOf("password")]).toEqual([true, password]);
  });

  test("a hook that never ends is named at the deadline", async () => {
    const entry = await chart({
      "templates/seed.yaml": job("seed", 1, hook("post-install"), { activeDeadlineSeconds: 600 }),
    });
    await site.apply([entry], { deadlines: { app: 15_000 } });
    expect((await site.faults())[0].message).toContain(`still waiting: the hook Job ${ns}/seed`);
  });

  test("an install that fails before its hook runs it later, and leaves nothing over", async () => {
    const files = { "templates/data.yaml": claim("data"), "templates/seed.yaml": job("seed", 0, hook("post-install")) };
    const broken = {
      ...files,
      "templates/old.yaml": map("old", {}),
      "templates/bad.yaml": service("Bad_Name", "a", "")[1],
    };
    expect((await site.apply([await chart(broken)])).problems).toHaveLength(1);
    const { uid } = (await get("pvc/data")).metadata;
    await applied([await chart(files)]);
    expect([await seeded(), (await get("pvc/data")).metadata.uid, await get("configmap/old")]).toEqual([
      true,
      uid,
      null,
    ]);
  });

  test.each([
    ["manifests", () => manifests([job("seed", 1)])],
    ["a chart", () => chart({ "templates/seed.yaml": job("seed", 1) })],
  ])("a Job in %s runs again at each apply", async (_, make) => {
    const entry = await make();
    const uids = new Set();
    for (let i = 0; i < 2; i++) {
      expect((await site.apply([entry])).problems[0].message).toBe(`the Job ${ns}/seed has failed`);
      uids.add((await get("job/seed")).metadata.uid);
    }
    expect(uids.size).toBe(2);
  });

  test("a Job that is cleaned away at once is not taken to have passed", async () => {
    const brief = (completions) => manifests([job("seed", completions, {}, { ttlSecondsAfterFinished: 0 })]);
    expect((await site.apply([await brief(1)])).problems).toHaveLength(1);
    await applied([await brief(0)]);
  });
});

test("three add-ons that have failed are listed, each with its cause", async () => {
  const entries = [
    await manifests([map("Bad_Name", {})], { name: "one" }),
    await chart({ "templates/a.yaml": '{{ fail "no licence" }}' }, { name: "two" }),
    await manifests([service("web", "a", "")[0]], { name: "three" }),
  ];
  expect((await site.apply(entries, { deadlines: { three: 6000 } })).problems).toHaveLength(3);
  expect(await site.faults()).toMatchObject([
    { name: "one", message: expect.stringContaining("Bad_Name") },
    { name: "three", message: expect.stringContaining(`Deployment ${ns}/web`) },
    { name: "two", log: expect.stringContaining("no licence") },
  ]);
  await applied([{ ...entries[2], wait: false }]);
  expect(await site.faults()).toEqual([]);
  expect(await applied([entries[2]])).toEqual(["note `wait: true`"]);
  expect((await site.faults())[0].message).toMatch(/three does not work: Deployment/);
});

test("secret values reach the chart, and nothing else", async () => {
  const message = `s3cr3t "x" $y`;
  const key = "-----BEGIN KEY-----\nQUJDREVGR0g\n-----END KEY-----\n";
  vi.stubEnv("MSG", message);
  const files = {
    "values.yaml": { message: "" },
    "templates/a.yaml": `${"{{ if .Values.tell }}{{ fail .Values.message }}{{ end }}"}
apiVersion: v1
kind: Secret
metadata: {name: told}
stringData: {message: {{ quote .Values.message }}, key: {{ quote (first .Values.keys).pem }}}`,
  };
  const secretValues = { message: { env: "MSG" }, keys: [{ name: "a", pem: { file: write(key, "key.pem") } }] };
  const entry = await chart(files, { secretValues });
  const failed = await site.apply([{ ...entry, values: { tell: true } }]);
  expect(failed.problems[0].log).toContain("********");
  const faults = await site.faults();
  await applied([entry]);
  expect(await dataOf("told")).toEqual({ message, key });
  const inventory = await site.kubectl(["get", "configmaps", "-n", "kube-system", "-o", "json"]);
  expect(JSON.stringify([failed, faults, inventory, site.scripts])).not.toContain("s3cr3t");
  expect(readdirSync(join(site.root, "run")).filter((name) => !name.endsWith(".lock"))).toEqual([]);

  vi.stubEnv("MSG", "another");
  await applied([entry]);
  expect((await dataOf("told")).message).toBe("another");
  vi.stubEnv("MSG", "");
  expect((await problemsOf(site.plan([entry])))[0].message).toBe("the environment variable MSG is empty");
  expect(
    (await problemsOf(site.plan([await chart(files, { values: { message: { env: "msg" } } })])))[0].hint,
  ).toContain("secretValues");
});

test("an inventory gives nothing to try a password against", async () => {
  const entry = await manifests([secret("login", { a: "1234" })]);
  const digests = async () => {
    await applied([entry]);
    const { digest, items } = JSON.parse(
      (await site.api.get("/api/v1/namespaces/kube-system/configmaps/garboard-addon-app")).data.inventory,
    );
    await applied([]);
    return [digest, items[0].digest];
  };
  expect(new Set([...(await digests()), ...(await digests())]).size).toBe(4);
});

describe("drift", () => {
  test.each([
    ["manifests", (objects) => manifests(objects)],
    ["a chart", (objects) => chart({ "templates/all.yaml": objects })],
  ])("in the data of %s is seen and repaired", async (_, make) => {
    const entry = await make([secret("login", { a: "one", b: "two" }), map("settings", { colour: "red" })]);
    await applied([entry]);
    await kubectl(["patch", "secret/login", "--field-manager=an-operator", "-p", '{"stringData":{"filled":"in"}}']);
    expect(await site.plan([entry])).toEqual([]);
    for (const data of [{ a: btoa("x") }, { a: btoa("y") }, { b: null }, { added: btoa("z") }]) {
      await patch("secret/login", { data });
      expect(await applied([entry])).toEqual([`Secret ${ns}/login was edited: ${Object.keys(data)} in its data`]);
      expect(await dataOf("login")).toEqual({ a: "one", b: "two", filled: "in" });
    }
    expect((await copies()).some(({ data }) => data.added === btoa("z"))).toBe(true);

    const same = await get("configmap/settings");
    await kubectl(["replace", "--force", "-f", "-"], { ...same, data: { colour: "green" } });
    expect(await applied([entry])).toEqual([`ConfigMap ${ns}/settings was replaced`]);
    expect((await get("configmap/settings")).data).toEqual({ colour: "red" });
    await applied([await make([secret("login", { a: "one" }), map("settings", { colour: "red" })])]);
    expect(await dataOf("login")).toEqual({ a: "one", filled: "in" });
    await applied([]);
    expect([await get("secret/login"), (await get("configmap/settings")).data]).toEqual([null, { colour: "red" }]);
  });

  test("a CRD from crds/ is made again, for the chart and the subcharts that are on", async () => {
    const sub = (name) => ({
      [`charts/${name}/Chart.yaml`]: { apiVersion: "v2", name, version: "1.0.0" },
      [`charts/${name}/crds/a.yaml`]: crd(name),
    });
    const dependencies = ["used", "unused"].map((name) => ({ name, version: "1.0.0", condition: `${name}.enabled` }));
    const source = await chart({
      ...{ "crds/a.yaml": crd("own"), ...sub("used"), ...sub("unused"), "values.yaml": { unused: { enabled: false } } },
      "Chart.yaml": { apiVersion: "v2", name: "app", version: "1.0.0", dependencies },
      "templates/a.yaml": { apiVersion: `own.${ns}.test/v1`, kind: "Widget", metadata: { name: "first" } },
    });
    const out = scratch();
    await site.helm("package", source.chart, "-d", out);
    const entry = { ...source, chart: join(out, "app-1.0.0.tgz") };
    const names = ["own", "used"].map((word) => crd(word).metadata.name);
    const present = async () =>
      (await get("crds")).items.map(({ metadata }) => metadata.name).filter((name) => name.includes(`.${ns}.`));
    await applied([entry]);
    expect(await present()).toEqual(names);
    await kubectl(["delete", "crd", ...names]);
    expect(await applied([entry])).toEqual([
      ...names.map((name) => `CustomResourceDefinition ${name} was deleted`),
      `Widget ${ns}/first was deleted`,
    ]);
    expect(await present()).toEqual(names);
  });
});

test("an inventory with plain digests and no record of who made what needs no step, and still shows drift", async () => {
  await kubectl(["create", "-f", "-"], map("older", {}));
  await sleep(2100);
  const objects = [secret("login", { a: "one" }), map("older", {})];
  const files = { "crds/a.yaml": crd("a"), "templates/a.yaml": map("settings", {}) };
  const entries = [await manifests(objects, { name: "plain" }), await chart(files)];
  const list = (name, inventory) =>
    site.api.apply(
      map(
        `garboard-addon-${name}`,
        { inventory: JSON.stringify({ name, needs: [], ...inventory }) },
        { namespace: "kube-system", labels: { "garboard/addon": name } },
      ),
    );
  const itemOf = async ({ apiVersion, kind, metadata: { name } }, manager) => {
    const path = `/api/v1/namespaces/${ns}/${kind.toLowerCase()}s/${name}`;
    const { metadata } = await site.api.get(path);
    return { apiVersion, kind, namespace: ns, name, path, ...stampOf(metadata, manager) };
  };
  const common = { namespace: ns, needs: [], values: [] };
  for (const name of ["plain", "app"]) await list(name, { digest: "", items: [] });
  for (const one of objects)
    await kubectl(["apply", "--server-side", "--field-manager=garboard-plain", "-f", "-"], one);
  await site.helm("install", "app", entries[1].chart, "-n", ns);
  const items = await Promise.all(
    objects.map(async (one) => ({ ...(await itemOf(one, "garboard-plain")), digest: objectDigest(one) })),
  );
  await list("plain", { digest: addonDigest({ ...common, objects }), items });
  const packed = ["Chart.yaml", ...Object.keys(files)].map((name) => [
    `chart/${name}`,
    readFileSync(join(entries[1].chart, name), "base64"),
  ]);
  await list("app", {
    digest: addonDigest({ ...common, chart: Object.fromEntries(packed) }),
    release: { namespace: ns, revision: 1 },
    items: [await itemOf(map("settings"), "helm")],
  });
  expect([await site.plan(entries), await site.faults()]).toEqual([[], []]);

  await patch("secret/login", { data: { a: btoa("x") } });
  await kubectl(["delete", "crd", crd("a").metadata.name]);
  expect(await applied(entries)).toHaveLength(2);
  await applied([]);
  expect((await kubectl(["get", "configmaps,secrets", "-o", "name"])).trim()).toBe("configmap/older");
});
