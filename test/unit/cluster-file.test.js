import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Ajv2020 } from "ajv/dist/2020.js";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { clusterJsonSchema } from "../../src/cluster-file/schema.ts";
import { mergeSettings } from "../../src/spec/kubeadm-documents.ts";
import { masked, Secrets } from "../../src/spec/secrets.ts";
import { HEADER, problemsOf, scratch, write } from "../support/files.js";

const ONE = "  groups:\n    - {name: control, role: control-plane, hosts: [10.0.0.1]}\n";
const CLEAN = `${HEADER}  kubernetes: 1.34.3\n${ONE}`;
const withHosts = (hosts, rest = "") =>
  `${HEADER}  kubernetes: 1.34.3\n${rest}  groups:\n    - name: control\n      role: control-plane\n      hosts: ${hosts}\n`;

const load = async (text, ...rest) => (await loadCluster(write(text), ...rest)).cluster;
const complaints = async (text) =>
  (await problemsOf(load(text))).map(({ at, message, hint }) => `${at.line}:${at.column} ${message} | ${hint}`);

describe("what was typed", () => {
  test("numbers and booleans in text fields keep their text", async () => {
    const { spec } = await load(`${HEADER}  kubernetes: 1.30
  ssh: {password: 012345, port: "2822"}
  groups:
    - {name: 007, role: control-plane, labels: {gpu: no, size: 1e3}, hosts: [{address: 10.0.0.1, name: 1001}]}\n`);
    expect(spec.kubernetes).toBe("1.30");
    expect(spec.groups[0].name).toBe("007");
    expect(spec.groups[0].hosts[0]).toMatchObject({
      name: "1001",
      labels: { gpu: "no", size: "1e3" },
      ssh: { password: "012345", port: 2822 },
    });
  });

  test("a name is lower-cased", async () => {
    expect((await load(withHosts("[{address: a, name: Node-A1}]"))).spec.groups[0].hosts[0].name).toBe("node-a1");
  });

  test.each([
    ["10.0.0.13:2222", { address: "10.0.0.13", ssh: { port: 2222 } }],
    ["2001:DB8:0::1", { address: "2001:db8::1", ssh: { port: 22 } }],
    ["ops@[2001:db8::1]:2200", { address: "2001:db8::1", ssh: { user: "ops", port: 2200 } }],
    ["My_Alias", { address: "My_Alias" }],
  ])("the address %s", async (address, host) => {
    expect((await load(withHosts(`["${address}"]`, "  ssh: {port: 22}\n"))).spec.groups[0].hosts[0]).toMatchObject(
      host,
    );
  });

  test.each(["10.0.0", "010.0.0.1", "10.0.0.256", "-oProxyCommand=x", "a b", "a;b", "a:99999", "[a]:22", "$(x)@h"])(
    "%s is no address",
    async (address) => {
      expect(await complaints(withHosts(`["${address}"]`))).toEqual([expect.stringMatching(/^10:15 .* cannot be/)]);
    },
  );

  test("hosts inherit from their group, and paths are relative to the file", async () => {
    const path = write(`${HEADER}  image: ./k.tar
  ssh: {user: ops, identityFile: keys/id}
  groups:
    - {name: c, role: control-plane, hosts: [a]}
    - name: w
      role: worker
      labels: {a: "1", b: "1"}
      taints: ["x=y:NoSchedule"]
      ssh: {port: 2200}
      hosts: [b, {address: c, labels: {b: "2"}, taints: [], ssh: {user: me}}]\n`);
    const { spec } = (await loadCluster(path)).cluster;
    const [b, c] = spec.groups[1].hosts;
    expect(spec.image).toBe(join(dirname(path), "k.tar"));
    expect(spec.groups[0].hosts[0].taints).toEqual([
      { key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" },
    ]);
    expect(b.taints).toEqual([{ key: "x", value: "y", effect: "NoSchedule" }]);
    expect(c).toMatchObject({ labels: { a: "1", b: "2" }, taints: [] });
    expect(c.ssh).toMatchObject({ user: "me", port: 2200, identityFile: join(dirname(path), "keys/id") });
    expect((await load(CLEAN)).spec.groups[0].hosts[0].taints).toEqual([]);
  });

  test.each([
    ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
    ["lone carriage returns", CLEAN.replaceAll("\n", "\r")],
    ["a byte-order mark", `\uFEFF${CLEAN}`],
    ["empty documents and comments", `# 集群\n---\n---\n${CLEAN}---\n# end\n`],
    ["JSON", JSON.stringify(parseAllDocuments(CLEAN)[0].toJS(), null, "\t")],
    ["a merge key", CLEAN.replace("{name: control,", "{<<: [{name: control, role: worker}, {name: other}],")],
    ["a leading v", CLEAN.replace("1.34.3", "v1.34.3")],
  ])("a file with %s gives the clean result", async (_, text) => {
    expect(await load(text)).toEqual(await load(CLEAN));
  });

  test("an alias means its anchor as it stood at that point", async () => {
    const hosts =
      "[{address: a, labels: &l {x: &v one}}, {address: b, labels: {y: &v two}}, {address: c, labels: {<<: *l, z: *v}}]";
    expect((await load(withHosts(hosts))).spec.groups[0].hosts[2].labels).toEqual({ x: "one", z: "two" });
  });
});

describe("errors", () => {
  test("all come at once, in order, each with its place and cure", async () => {
    expect(
      await complaints(`${HEADER}  kubernetes: 1.34.3
  netwrok: {}
  ssh: {port: 99999}
  groups:
    - name: control
      role: control-plain
      hosts: [10.0.0.12, {address: a, name: db_1}, {adress: b}]
    - name: workers
      role: worker
      hosts: [10.0.0.12, {address: c, name: Node-A1}, {address: d, name: node-a1}]\n`),
    ).toEqual([
      '7:3 unknown key "netwrok" in spec | did you mean "network"?',
      '8:15 spec.ssh.port cannot be "99999" | write a whole number from 1 to 65535.',
      '11:13 spec.groups[0].role cannot be "control-plain" | did you mean "control-plane"?',
      '12:45 spec.groups[0].hosts[1].name cannot be "db_1" | use letters, digits, dashes and dots, at most 63 characters.',
      '12:53 unknown key "adress" in spec.groups[0].hosts[2] | did you mean "address"?',
      expect.stringMatching(/^15:15 "10.0.0.12" is in both "control" and "workers" \| list it once/),
      expect.stringMatching(/^15:74 "node-a1" is also the name of the host on line 15 .* case does not count/),
    ]);
  });

  test.each([
    ["", /describes no cluster/],
    [`${HEADER}${ONE}`, /does not say which Kubernetes/],
    [`${CLEAN}  image: a.tar\n`, /both image and kubernetes/],
    [`${CLEAN}  api: {virtualIP: 10.0.0.1}\n`, /the host on line 8 has this address/],
    [`${CLEAN}  api: {virtualIP: "fd00::1"}\n`, /not of the cluster's IP family/],
    [`${CLEAN}  api: {endpoint: "https://lb:443"}\n`, /without https/],
    [`${CLEAN}  etcd: {snapshots: {every: 6}}\n`, /such as 6h/],
    [
      `${CLEAN}  etcd: {external: {endpoints: ["http://a:2379"], caFile: a, certFile: b, keyFile: c}}\n`,
      /such as https/,
    ],
    [`${CLEAN}  upgrade: {maxUnavailable: 0}\n`, /such as 25%/],
    [`${CLEAN}  kubernetes: 1.33.4\n`, /^9:3 "kubernetes" is already set on line 6/],
    [`${CLEAN}\tapi: {}\n`, /^9:1 .*indent with spaces/],
    [`${CLEAN}  ssh:\n    password: #secret\n`, /password is empty.*starts with #/],
    [`${CLEAN}  ssh: {password: !secret}\n`, /tags are not supported/],
    [`${CLEAN}  ssh: {password: *secret}\n`, /no anchor/],
    [`${CLEAN}  ssh: hunter2\n`, /^9:8 spec.ssh must be a map \|/],
    [`${CLEAN}  network: {pods: 10.244.1.0/16}\n`, /first address: 10.244.0.0\/16/],
    [`${CLEAN}  network: {pods: "fd00::/56"}\n`, /different IP families/],
    [`${CLEAN}  network: {services: 11.0.0.0/8}\n`, /service range of this size/],
    [`${CLEAN}  api: {port: 7445}\n`, /uses port 7445/],
    [`${CLEAN}  provider: local\n`, /provider local does not take hosts/],
    [CLEAN.replace("control-plane", "worker"), /there is no control plane/],
    [CLEAN.replace("10.0.0.1", '10.0.0.1, "10.0.0.1:22"'), /listed twice/],
    [CLEAN.replace("name: prod", "name: ../prod"), /metadata.name cannot be/],
    [CLEAN.replace("1.34.3", "1.34.3\u00a0"), /"1.34.3\\u00a0"/],
    [withHosts("[a, b]", "  network: {pods: 10.244.0.0/24}\n"), /for 1 nodes, and the file has 2/],
    [withHosts("[{address: a, files: [{path: /a/../b, content: x}]}]"), /absolute path/],
    [withHosts("[{address: a, files: [{path: /b}]}]"), /exactly one of content and from/],
    [withHosts("[{address: a, labels: {a b: c}}]"), /"a b" cannot be a key/],
    [withHosts("[{address: a, taints: [a=b]}]"), /key=value:Effect/],
    [`${CLEAN}---\n${CLEAN}`, /second cluster/],
    [Buffer.from(`\uFEFF${CLEAN}`, "utf16le"), /not UTF-8.*save it as UTF-8/],
  ])("$1", async (text, expected) => {
    expect(await complaints(text)).toEqual([expect.stringMatching(expected)]);
  });

  test.each([
    [`${CLEAN}  network: {pods: 10.96.0.0/16}\n`, /overlaps the service range/],
    [withHosts("[10.244.3.4]"), /10.244.3.4 overlaps the pod range/],
  ])("an overlap is an error for a new cluster, and a warning for a running one: %#", async (text, expected) => {
    expect(await complaints(text)).toEqual([expect.stringMatching(expected)]);
    expect((await loadCluster(write(text), async () => true)).warnings).toMatchObject([
      { message: expect.stringMatching(expected) },
    ]);
  });

  test.each([
    [CLEAN.replace("apiVersion: ", "apiVersion:\u00a0"), /no-break/],
    [`\`\`\`yaml\n${CLEAN}\`\`\`\n`, /Markdown fence/],
  ])("pasted text gets its real cause: $1", async (text, expected) => {
    expect((await complaints(text))[0]).toMatch(expected);
  });

  test("files that are named and missing are found, with their lines", async () => {
    const file = await loadCluster(write(`${HEADER}  image: gone.tar\n  ssh: {password: {file: gone.txt}}\n${ONE}`));
    expect(await file.missingFiles()).toMatchObject([
      { message: expect.stringMatching(/gone.tar does not exist/), at: { line: 6 } },
      { message: expect.stringMatching(/gone.txt does not exist/), at: { line: 7 } },
    ]);
  });

  const laughs = Array.from({ length: 30 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`).join("\n");
  test.each([
    ["size", `${CLEAN}#${"x".repeat(4 * 1024 * 1024)}`, /limit of 4 MiB/],
    ["nesting", "[".repeat(1_000_000), /limit of 64 levels/],
    ["a loop of aliases", "a: &a [*a]", /limit of 64 levels/],
    ["aliases", `a0: &a0 x\n${laughs}`, /500000 values once aliases/],
    ["hosts", withHosts(`[${Array.from({ length: 5001 }, (_, i) => `h${i}`)}]`), /5001 hosts .* limit of 5000/],
  ])("past the limit of %s, the file is refused", async (_, text, expected) => {
    expect(await complaints(text)).toEqual([expect.stringMatching(expected)]);
  });

  test("a damaged file loads or gets problems with a place and a cure, and never crashes", async () => {
    const source = readFileSync("examples/ssh.yaml", "utf8");
    const folder = scratch();
    const edit = fc.tuple(
      fc.nat(source.length),
      fc.nat(12),
      fc.constantFrom(...'[]{}:-&*#\n"? 0'.split(""), "", "~", "[]", "{}"),
    );
    const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 3 }), async (edits) => {
      const text = edits.reduce((all, [at, cut, put]) => all.slice(0, at) + put + all.slice(at + cut), source);
      const error = await loadCluster(write(text, "c.yaml", folder)).then(
        () => undefined,
        (thrown) => thrown,
      );
      if (!error) return;
      expect(error.code).toBe("invalid-file");
      expect(error.problems.length).toBeGreaterThan(0);
      for (const problem of error.problems)
        expect(problem).toMatchObject({ at: { line: expect.any(Number) }, hint: expect.stringMatching(/\w/) });
    });
    await fc.assert(property, { seed: 2, numRuns: 200 });
  });
});

describe("kubeadm documents", () => {
  const withDocument = (body, kind = "ClusterConfiguration", version = "kubeadm.k8s.io/v1beta3") =>
    `${CLEAN}---\napiVersion: ${version}\nkind: ${kind}\n${body}\n`;

  test("flags become a list and stay text, while other scalars get their types", async () => {
    const { kubeadm } = await load(
      withDocument("apiServer: {extraArgs: {v: 02, profiling: no}}\nfeatureGates: {A: yes}"),
    );
    expect(kubeadm.cluster).toEqual({
      apiServer: {
        extraArgs: [
          { name: "v", value: "02" },
          { name: "profiling", value: "no" },
        ],
      },
      featureGates: { A: true },
    });
    const body = 'maxPods: 50\nsystemReserved: {cpu: 1}\nproviderID: "12"';
    const { kubelet } = (await load(withDocument(body, "KubeletConfiguration", "kubelet.config.k8s.io/v1beta1")))
      .kubeadm;
    expect(kubelet).toEqual({ maxPods: 50, systemReserved: { cpu: "1" }, providerID: "12" });
  });

  test.each([
    [
      "etcd:\n  local:\n    extraArgs:\n      initial-cluster: a=b",
      /^15:7 garboard sets etcd.local.extraArgs.initial-cluster/,
    ],
    [
      "etcd: {local: {extraArgs: [{name: initial-cluster-state, value: new}]}}",
      /sets etcd.local.extraArgs.initial-cluster-state/,
    ],
    ["networking: {podSubnet: 10.0.0.0/8}", /set spec.network.pods/],
    ["apiserver: {}", /did you mean "apiServer"/],
    ["apiServer: {extraArgs: {--v: 1}}", /without the leading dashes/],
  ])("%s is refused", async (body, expected) => {
    expect(await complaints(withDocument(body))).toEqual([expect.stringMatching(expected)]);
  });

  test("later layers win; flags merge by name, and certificate names add up", () => {
    const flag = (name, value) => ({ name, value });
    const defaults = { a: { extraArgs: [flag("x", "1"), flag("y", "1")], certSANs: ["a"] }, list: [1], keep: 1 };
    const file = { a: { extraArgs: [flag("y", "2"), flag("y", "3")], certSANs: ["b"] }, list: [2] };
    expect(mergeSettings(defaults, undefined, file)).toEqual({
      a: { extraArgs: [flag("x", "1"), flag("y", "2"), flag("y", "3")], certSANs: ["a", "b"] },
      list: [2],
      keep: 1,
    });
  });
});

describe("secrets", () => {
  test("the shown copy has none", async () => {
    const hosts = '[{address: a, labels: {http: open}, files: [{path: /k, content: s3cret, mode: "0600"}]}]';
    const cluster = await load(
      withHosts(hosts, "  ssh: {password: s3cret, sudoPassword: {env: PW}}\n  proxy: {http: s3cret}\n"),
    );
    expect(JSON.stringify(masked(cluster))).not.toContain("s3cret");
    expect(masked(cluster).spec.groups[0].hosts[0]).toMatchObject({
      labels: { http: "open" },
      ssh: { sudoPassword: { env: "PW" } },
    });
  });

  test("a file loses only its line ending, and what was read is redacted from then on", async () => {
    const secrets = new Secrets();
    expect(await secrets.reveal({ file: write("\uFEFF p w \r\n", "pw") })).toBe(" p w ");
    expect(secrets.redact("saw  p w .")).toBe("saw ********.");
    await expect(secrets.reveal({ env: "GARBOARD_UNSET" })).rejects.toThrow("GARBOARD_UNSET is not set");
    await expect(secrets.reveal("a\nb")).rejects.toThrow("several lines");
  });
});

describe("the JSON Schema", () => {
  const accepts = new Ajv2020({ strict: false }).compile(clusterJsonSchema());

  test.each(readdirSync("examples").filter((name) => name.endsWith(".yaml")))(
    "accepts examples/%s, as garboard does",
    async (name) => {
      await loadCluster(join("examples", name));
      accepts(parseAllDocuments(readFileSync(join("examples", name), "utf8"))[0].toJS());
      expect(accepts.errors).toBeNull();
    },
  );

  test("accepts capitals wherever garboard does", async () => {
    const text = `${HEADER}  kubernetes: 1.34.3
  provider: openstack
  registries: {Quay.io: {plainHttp: true}}
  openstack: {flavor: a, image: b, subnets: [{name: Apps, cidr: 10.1.0.0/24}], loadBalancer: {subnet: Apps}}
  groups: [{name: Control, role: control-plane, size: 1, openstack: {subnets: [Apps]}}]
`;
    await load(text);
    accepts(parseAllDocuments(text)[0].toJS());
    expect(accepts.errors).toBeNull();
  });

  test("accepts a number where text is meant, and rejects a misspelt key", () => {
    const verdict = (text) => accepts(parseAllDocuments(text)[0].toJS());
    expect(verdict(withHosts("[{address: a, name: 1001}]", "  ssh: {port: 22}\n"))).toBe(true);
    expect(verdict(withHosts("[{address: a, nmae: b}]"))).toBe(false);
  });
});
