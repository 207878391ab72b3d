import "./mocks.js";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { adjust, loadAddon } from "../../src/addons/load.ts";
import { guardDnsLogin } from "../../src/federation/dns-login.ts";
import { apply, diagnose, history, importCluster, savePlan, validate, validateFederation } from "../../src/index.ts";
import { kubeconfigFor, mergeKubeconfig } from "../../src/kube/kubeconfig.ts";
import { readKubeLogin } from "../../src/kube/login.ts";
import { findLogin } from "../../src/openstack/login.ts";
import { readChannel } from "../../src/spec/channel.ts";
import { loadRecipe } from "../../src/spec/recipe.ts";
import { HEADER, problemsOf, scratch, write } from "../support/files.js";
import { run } from "../support/run.js";
import { Operator } from "./operator.js";

// Marked secrets are planted wherever a file can hold one, typed well and badly, and must appear in no output.

const MARKED = /qz7x/i;
const RUNS = Number(process.env.GARBOARD_LEAK_RUNS ?? 150);

/** Both halves are marked, since a slip may cut a password in two. */
const password = fc
  .tuple(
    fc.constantFrom("", "", "", ..."|>*&!%@`{[#?'\"-".split(""), "- ", "? ", "!!", "$"),
    fc.constantFrom("", ",", ",", ..." :@/#}]'\"\\=?;".split(""), ", ", ": ", " #", "\\q", "\t", "\u00a0"),
    fc.constantFrom("", "", "", ..."}]'\":,!".split(""), ": x"),
  )
  // `{password: a, b: x}` cannot be told from two settings.
  .filter(([, middle, end]) => !(middle === ", " && end.startsWith(":")))
  // Nor can `https://bob:@a #b@host` from a URL of the host a, and a comment.
  .filter(([start, middle]) => !(start === "@" && /[,#]/.test(middle)))
  .map(([start, middle, end]) => `${start}Qz7Xa${middle}Qz7Xb${end}`);

const SLIPS = ["K: V", "K: V", "K: V", 'K: "V"', "K: 'V'", 'K: "V', "K:V", "K=V", "K V", "K: V\nK: V", "K:\nV"];

/** In a place, `<key>` stands for that key with a password, and `<key url>` or `<key login>` for one inside a login. */
function plant(place, secret, slip, isFlow) {
  return place.replace(/^( *)(.*)<([\w.-]+)(?: (\w+))?>/m, (_, indent, lead, key, form) => {
    const value = { url: `https://bob:${secret}@a.test/b`, login: `bob:${secret}@a.test` }[form] ?? secret;
    const typed = slip
      .replace(":\n", isFlow ? ": " : ":\n")
      .replaceAll("K", key)
      .replaceAll("V", () => value);
    const [, owner, others] = /^(.*?:) ?(.*)$/.exec(lead);
    const entries = [...others.split("; ").filter(Boolean), ...typed.split("\n")];
    return isFlow
      ? `${indent}${owner} {${entries.join(", ")}}`
      : [indent + owner, ...entries.map((entry) => `${indent}      ${entry}`)].join("\n");
  });
}

const own = (kind) => `apiVersion: garboard/v1\nkind: ${kind}\nmetadata: {name: shop}\nspec:\n`;
const CLUSTER = `${HEADER}  kubernetes: 1.34.3\n  groups:\n    - name: c\n      role: control-plane\n      hosts: [a]\n`;
const KUBEADM = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
const SOURCES = [
  "  registries:\n    r.test: username: bob; <password>",
  "  registries:\n    r.test: password: a; <username login>",
  "  mirrors: <https url>",
  "  addons:\n    - name: a\n      chart: c\n      values: <dbPassword>",
];
const KUBECONFIG =
  "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\nclusters: [{name: a, cluster: {server: 'https://a.test'}}]\n";
const ADDRESSES = [
  (url) => `  addons:\n    - name: a\n      manifests:\n        - ${url}`,
  (url) => `  addons: [{name: a, manifests: [${url}]}]`,
  (url) => `  addons:\n    - name: a\n      chart: c\n      version: 1.0.0\n      repo: ${url}`,
];

const FORMATS = {
  cluster: {
    read: (file) => validate({ file, home: join(file, "..") }),
    places: [
      ...["password", "sudoPassword", "jumpPassword", "jump login", "user login"].map(
        (key) => `  ssh: port: 22; <${key}>`,
      ),
      "      ssh: user: bob; <password>",
      "      scripts: <afterJoin>",
      "  proxy: <http url>",
      "  api: <endpoint login>",
      "  openstack:\n    addons:\n      credential: id: a; <secret>",
      `${KUBEADM}apiServer:\n  extraArgs: v: 2; <oidc-client-secret>`,
      `${KUBEADM}apiServer:\n  extraArgs: <oidc-issuer-url url>`,
      ...SOURCES,
    ].map((place) => CLUSTER + place),
    urls: [
      ...ADDRESSES,
      (url) => `  channels:\n    - ${url}`,
      (url) => `  registries:\n    r.test:\n      mirrors:\n        - ${url}`,
      (url) => `  registries:\n    ${url}: {}`,
      (url) => `    - name: w\n      role: worker\n      hosts:\n        - ${url.slice(8, -2)}`,
      (url) => `  upgrade:\n    via:\n      - ${url}`,
    ].map((place) => (url) => CLUSTER + place(url)),
  },
  recipe: {
    read: (file) => loadRecipe(file).then(() => {}),
    places: SOURCES.map((place) => `${own("Image")}  kubernetes: 1.34.3\n${place}`),
    urls: ADDRESSES.map((place) => (url) => `${own("Image")}  kubernetes: 1.34.3\n${place(url)}`),
  },
  channel: {
    read: async (file) => void readChannel(readFileSync(file, "utf8"), file),
    places: [`${own("Channel")}  addons:\n    - name: a\n      version: 1.0.0\n      chart: c\n      values: <token>`],
    urls: ADDRESSES.map((place) => (url) => own("Channel") + place(url)),
  },
  federation: {
    read: (file) => validateFederation({ file, home: join(file, "..") }),
    places: [
      "  dns:\n    rfc2136: server: a.test; keyName: a; <key>",
      "  dns:\n    route53: zoneId: Z1; accessKeyId: a; <secretAccessKey>",
      "  dns: designate: {}; <proxy url>",
      "  placements:\n    - name: a\n      manifests:\n        - apiVersion: v1\n          kind: Secret\n          metadata: {name: a}\n          stringData: <password>",
    ].map((place) => `${own("Federation")}  dnsName: a.test\n  controllers: [hub]\n${place}`),
    urls: [(url) => `${own("Federation")}  controllers:\n    - name: hub\n      server: ${url}`],
  },
  manifests: {
    read: (file) => loadAddon({}, { name: "a", manifests: [file] }).then(() => {}),
    places: ["stringData: user: bob; <password>", "stringData: <database url>"].map(
      (place) => `apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n${place}`,
    ),
  },
  values: {
    async read(file) {
      await adjust({}, { name: "a", chart: {}, values: [] }, { name: "a", valuesFiles: [file] });
    },
    places: ["db: user: bob; <password>", "db: <anything>"],
  },
  "clouds.yaml": {
    read: (file) => findLogin({ cloud: "a" }, { OS_CLIENT_CONFIG_FILE: file, HOME: join(file, "..") }).then(() => {}),
    places: [
      "auth_url: 'https://a.test/v3'; username: bob; <password>",
      "username: a; password: b; <auth_url url>",
    ].map((place) => `clouds:\n  a:\n    auth: ${place}`),
  },
  kubeconfig: {
    read: (file) =>
      Promise.all([
        readKubeLogin(file, undefined, new AbortController()).then(() => {}, describe),
        mergeKubeconfig(file, kubeconfigFor("prod", "https://a.test", "", {})).catch(describe),
      ]),
    places: ["<token>", "username: bob; <password>"].map((place) => `${KUBECONFIG}users:\n- name: a\n  user: ${place}`),
  },
  imports: {
    read: (file) => importCluster({ files: [file], kubernetes: "1.34.3" }),
    places: [
      "apiVersion: apps.sealos.io/v1beta1\nkind: Cluster\nmetadata: {name: a}\nspec:\n  hosts: [{ips: [10.0.0.1], roles: [master]}]\n  ssh: user: bob; <passwd>",
      ...[
        "  registry:\n    auths:\n      r.test: username: bob; <password>",
        "  registry: <privateRegistry login>",
      ].map(
        (place) =>
          `apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Cluster\nmetadata: {name: a}\nspec:\n  hosts: [{name: a, address: 10.0.0.1}]\n  roleGroups: {etcd: [a], control-plane: [a], worker: [a]}\n${place}`,
      ),
    ],
  },
};

function describe(error) {
  if (error.name !== "GarboardError") throw error;
  return [error.message, error.hint, error.log, error.problems];
}

test.each(Object.keys(FORMATS))("no password in a file is printed, however it is mistyped: %s", async (format) => {
  const { read, places, urls = [] } = FORMATS[format];
  const folder = scratch();
  const typed = fc
    .tuple(fc.constantFrom(...places), password, fc.constantFrom(...SLIPS), fc.boolean())
    .map((parts) => plant(...parts));
  const inUrls = urls.map((place) => password.map((secret) => place(`https://bob:${secret}@a.test/b`)));
  const seen = new Set();
  const property = fc.asyncProperty(
    fc.oneof({ arbitrary: typed, weight: 3 * inUrls.length + 1 }, ...inUrls),
    async (text) => {
      const output = await read(write(`${text}\n`, "file.yaml", folder)).then(
        (result) => seen.add("read") && result,
        (error) => describe(error),
      );
      expect(JSON.stringify([output])).not.toMatch(MARKED);
    },
  );
  await fc.assert(property, { seed: 13, numRuns: RUNS, endOnFailure: true });
  // The places are right: but for the slips, the files can be read.
  expect([...seen]).toEqual(["read"]);
});

test.each([
  [
    "ssh: {password: abc,def}",
    /^10:23 .*may be the rest of the value before it.*quotes around a value that has a comma/,
  ],
  ["ssh: {password: abc,def: ghi}", /^10:23 unknown key in spec.ssh .*quotes around a value with commas/],
  ["ssh:\n    password: |def", /^11:16 this is not valid YAML.*quotes/],
  ["ssh: {jump: 'bob:def@host'}", /^10:15 spec.ssh.jump cannot be this text.*A password goes in a field of its own/],
  ["addons: [{name: a, manifests: ['https://bob:abc def@a.test/b']}]", /cannot be this text.*write a space as %20/],
  ["ssh: {password: abc, privateKey: def}", /unknown key "privateKey" in spec.ssh/],
])("%j still gets its place and its cure", async (text, expected) => {
  const file = write(`${CLUSTER.replace("  kubernetes: 1.34.3\n", "")}  ${text}\n  kubernetes: 1.34.3\n`);
  const said = (await problemsOf(validate({ file }))).map(
    ({ at, message, hint }) => `${at.line}:${at.column} ${message} ${hint}`,
  );
  expect(said).toEqual([expect.stringMatching(expected)]);
  expect(said.join()).not.toMatch(/abc|def/);
});

test("plans, events, logs, history and the support archive hold no secret of a running cluster", async () => {
  const operator = new Operator();
  // The model's hosts run no script of the user's.
  const effects = operator.site.effects.bind(operator.site);
  operator.site.effects = (...args) => ({ script() {}, ...effects(...args) });
  const edit = (n) => {
    write(`curl -u bob:Qz7X-curl-${n} https://a.test\n`, "script", operator.folder);
    write(`Qz7X-bare-${n}\n`, "token", operator.folder);
    const files = [
      { path: "/etc/agent.env", content: `LEVEL=debug-${n}\nAGENT_TOKEN=Qz7X-env-${n}\n` },
      { path: "/etc/agent.yaml", content: `auth:\n  password: |\n    Qz7X-block-${n}\n` },
      { path: "/etc/agent/token", from: "token" },
      { path: "/etc/private", content: `Qz7X-private-${n}`, mode: "0640" },
    ];
    const scripts = { beforeJoin: { file: "script" }, afterJoin: `AGENT_TOKEN=Qz7X-script-${n} ./enrol` };
    const spec = {
      ssh: { password: `Qz7X-ssh-${n}` },
      proxy: { http: `http://bob:Qz7X-proxy-${n}@a.test:3128` },
      registries: { "r.test": { username: "bob", password: `Qz7X-registry-${n}` } },
    };
    return operator.edit([1], [6], { spec, workers: { files, scripts } });
  };
  const outputs = [];
  const note = async (verb) => outputs.push(await operator.run(verb, { onEvent: (event) => outputs.push(event) }));
  edit(1);
  await note(apply);
  edit(2);
  for (const verb of [validate, savePlan, apply, history]) await note(verb);
  const kinds = ["curl", "bare", "env", "block", "private", "script", "ssh", "proxy", "registry"];
  operator.site.journal = kinds.map((kind) => `error: saw Qz7X-${kind}-2`);
  operator.host(6).units.delete("kubelet");
  await note(diagnose);

  const logs = join(operator.folder, "logs", "prod");
  const all = [
    JSON.stringify(outputs),
    readFileSync(operator.out, "utf8"),
    ...readdirSync(logs).flatMap((name) => (name.endsWith(".log") ? readFileSync(join(logs, name), "utf8") : [])),
    await run(["tar", "-xzOf", outputs.at(-1).archive]),
  ].join("\n");
  expect(all.match(/.{0,60}Qz7X.{0,20}/g)).toBeNull();
  for (const shown of ["LEVEL=debug-1", "AGENT_TOKEN=********", "error: saw ********"]) expect(all).toContain(shown);
});

test("a federation's controllers get no person's password for OpenStack", () => {
  const at = { file: "f", line: 1, column: 1 };
  const access = (type, secret) => ({ designate: { credential: { type, [type]: secret } } });
  expect(guardDnsLogin(access("application-credential", "a"), undefined, at)).toEqual([]);
  for (const [now, before] of [
    [access("password", "a")],
    [access("token", "a")],
    [access("password", "b"), access("password", "a")],
  ])
    expect(() => guardDnsLogin(now, before, at)).toThrow("nothing was changed");
  expect(guardDnsLogin(access("password", "a"), access("password", "a"), at)).toMatchObject([
    { message: expect.stringContaining("have a copy of your OpenStack password") },
  ]);
});
