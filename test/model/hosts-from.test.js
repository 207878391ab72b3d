import "./mocks.js";
import { readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { describe, expect, test } from "vitest";
import { loadCluster } from "../../src/cluster-file/load.ts";
import { apply, history, plan, validate } from "../../src/index.ts";
import { problemsOf, tree, write } from "../support/files.js";
import { clusterFrom, readByGarboard, SAMPLES } from "../support/inventories.js";
import { refusals } from "../support/world.js";
import { Operator } from "./operator.js";

// listed.json and outputs.json are what the real tools print. test/soak/hosts-from.test.js holds them to that.

const OUTPUTS = readFileSync(join(SAMPLES, "outputs.json"), "utf8");
const VAULT = "$ANSIBLE_VAULT;1.1;AES256\n3030\n";
const SECRET = "correct-horse";

function site(files, source = { inventory: Object.keys(files)[0] }, group = {}) {
  const folder = tree({ ...files, "cluster.yaml": clusterFrom(source, group) });
  return { folder, file: join(folder, "cluster.yaml") };
}

async function hostsOf(...args) {
  return (await loadCluster(site(...args).file)).cluster.spec.groups[0].hosts;
}

/** There must be just one, with a cure and without the secret. */
async function errorOf(...args) {
  const { folder, file } = site(...args);
  const problems = await problemsOf(loadCluster(file));
  expect(problems).toEqual([expect.objectContaining({ hint: expect.any(String) })]);
  const [{ at, message, hint }] = problems;
  expect(message + hint).not.toContain(SECRET);
  return `${relative(folder, at.file)}:${at.line} ${message.replace(`${folder}/`, "")}`;
}

describe("an inventory", () => {
  test.each(["site.ini", "site.yaml"])("%s is read as ansible-inventory reads it", async (name) => {
    const listed = JSON.parse(readFileSync(join(SAMPLES, "listed.json"), "utf8"));
    expect(await readByGarboard(join(SAMPLES, name))).toEqual(listed);
  });

  test("gives addresses, names and logins, with paths from its own folder", async () => {
    const inventory = join(SAMPLES, "site.ini");
    const [identityFile, jump] = [join(SAMPLES, "keys/site"), "ops@gate.example.com:2200"];
    const brief = ({ address, name, nodeAddress, ssh }) => ({ address, name, nodeAddress, ...ssh });
    expect((await hostsOf({}, { inventory }, { ssh: { user: "root", port: 1 } })).map(brief)).toEqual([
      { address: "192.0.2.11", name: "cp1", nodeAddress: "10.0.0.11", user: "ops", port: 1, identityFile },
      { address: "192.0.2.12", name: "cp2", user: "admin", port: 1, identityFile },
      { address: "2001:db8::13", user: "ops", port: 2222, identityFile },
    ]);
    expect((await hostsOf({}, { inventory, group: "workers:&web:!gpu" })).map(brief).slice(0, 3)).toEqual([
      { address: "203.0.113.9", name: "web09.example.com", user: "www", identityFile, jump },
      { address: "web10.example.com", user: "www", identityFile, jump },
      { address: "db-a", user: "www", port: 2022, sudoPassword: "two words", identityFile, jump },
    ]);
  });

  test.each([
    ["-C -J a,b -o ControlMaster=auto", { jump: "a,b" }],
    [`-o ProxyCommand="ssh -W %h:%p -q -p 2200 ops@gate -o UserKnownHostsFile=/dev/null"`, { jump: "ops@gate:2200" }],
    ["-F/etc/site/ssh -o 'Port 23' -p 24", { configFile: "/etc/site/ssh", port: 23 }],
  ])("with the ssh arguments %s gives %j", async (text, ssh) => {
    const [host] = await hostsOf({ hosts: `[control]\na\n[all:vars]\nansible_ssh_common_args=${text}\n` });
    expect(host.ssh).toEqual(ssh);
  });

  test("gives a host with a group's name its variables, while that group is only named", async () => {
    const hosts = "[k8s:children]\ndb\n[control]\ndb ansible_host=192.0.2.1\n[db]\n";
    expect(await hostsOf({ hosts })).toMatchObject([{ address: "192.0.2.1" }]);
  });

  test("may have templates, vaults and flaws where they do not matter", async () => {
    const files = {
      "hosts.yml":
        "control:\n  hosts: {a: }\n  vars: {ansible_password: '{{ x }}'}\nother:\n  hosts: {b: {ansible_host: '{{ y }}'}}\n  host: c\n",
      "group_vars/other.yml": "{{ not yaml",
      "group_vars/all/vault.yml": VAULT,
      "host_vars/b": VAULT,
    };
    const { cluster, warnings } = await loadCluster(site(files, undefined, { ssh: { password: { env: "P" } } }).file);
    expect(cluster.spec.groups[0].hosts).toMatchObject([{ address: "a", ssh: { password: { env: "P" } } }]);
    expect(warnings.map(({ at }) => at.file)).toEqual([expect.stringMatching(/group_vars\/all\/vault.yml$/)]);
  });

  const chain = Array.from({ length: 70 }, (_, i) => `[g${i}:children]\ng${i + 1}\n`).join("");
  const bomb = Array.from(
    { length: 12 },
    (_, i) => `g${i + 1}: &g${i + 1} {children: {${[..."abcd"].map((key) => `${key}: *g${i}`)}}}\n`,
  );

  test.each([
    ["hosts", "", 'cluster.yaml:10 hosts has no group "control"'],
    ["hosts", "[control]\n[other]\na\n", 'cluster.yaml:10 hosts has no hosts in "control"'],
    ["hosts", "[control]\na\n[work", "hosts:3 this section cannot be read"],
    ["hosts", "[control:children]\nweb\n", 'hosts:2 the group "web" is not defined'],
    ["hosts", "[control]\na\n[contrl:vars]\n", 'hosts:3 the group "contrl" is not defined'],
    ["hosts", "[control:children]\nb\n[b:children]\ncontrol\n", 'hosts:1 the group "control" contains itself'],
    ["hosts", `[control]\na ansible_password=a ${SECRET}\n`, "hosts:2 a variable has no ="],
    ["hosts", `[control]\na ansible_password="${SECRET}\n`, "hosts:2 a quote is not closed"],
    ["hosts", `[control]\nansible_password=${SECRET}\n`, "hosts:2 spec.groups[0].hosts[0].address cannot be this text"],
    ["hosts", `[control]\na ansible_port=${SECRET}\n`, "hosts:2 spec.groups[0].hosts[0].ssh.port cannot be this text"],
    ["hosts", "[control]\na\nb ansible_host=a\n", 'hosts:3 "a" is listed twice'],
    ["hosts", "[control]\na[3:1]\n", "hosts:2 this host's range cannot be read"],
    ["hosts", "[control]\na[01:100]\n", "hosts:2 this host's range cannot be read"],
    ["hosts", "[control]\na[0:999]-[0:999]-[0:999999999]\n", "hosts:2 more than the limit of 100000 hosts"],
    ["hosts", "[control]\na[0:5000]\n", "cluster.yaml:10 hosts brings more than the limit of 5000 hosts"],
    ["hosts", `${chain}[g70]\n`, "hosts:129 groups are nested deeper"],
    ["hosts", "[control]\na[1:9]\n[all:vars]\nansible_host={{ ip }}\n", "hosts:4 ansible_host is a Jinja template"],
    ["hosts", "[control]\na\n[all:vars]\nansible_user=ops # us\n", "hosts:4 ansible_user has a comment"],
    ["hosts", `[control]\na[1:9] ansible_password=${SECRET.repeat(200)}\n`, "hosts:2 ansible_password is longer"],
    ["hosts", "[control]\na ansible_connection=local\n", "hosts:2 ansible_connection is not ssh"],
    ["hosts", `[control]\na ansible_ssh_args="-o ProxyCommand='nc ${SECRET}'"\n`, "hosts:2 garboard cannot follow"],
    ["hosts", "#!/usr/bin/env python3\n", "hosts:1 this inventory is a program"],
    ["hosts", VAULT, "hosts:1 this inventory is encrypted"],
    ["aws_ec2.yml", "plugin: amazon.aws.aws_ec2\n", "aws_ec2.yml:1 this inventory is dynamic"],
    ["a.yml", "control:\n  hosts:\n    a:\n    b", "a.yml:4 this is not valid YAML"],
    ["a.yml", "control:\n  hosts: [a]\n", "a.yml:2 hosts must be a map"],
    ["a.yml", "control:\n  hosts: {a: }\n  children:\n    b:\n      host: {c: }\n", "a.yml:5 this key means nothing"],
    [
      "a.yml",
      "control:\n  hosts:\n    a:\n      ansible_password: !vault |\n        $ANSIBLE_VAULT;1.1\n",
      "a.yml:4 ansible_password is encrypted",
    ],
    ["a.yml", `g0: &g0 {}\n${bomb.join("")}`, "more than the limit of 500000 values"],
  ])("is refused with its own line (%#)", async (name, text, error) => {
    expect(await errorOf({ [name]: text })).toContain(error);
  });
});

describe("OpenTofu's output", () => {
  const from = (output, text = OUTPUTS) => [{ "out/o.json": text }, { terraform: "out/o.json", output }];
  const worker = (n) => ({ name: `web-${n}`, address: `192.0.2.2${n}` });

  test.each([
    [undefined, [{ address: "192.0.2.11" }]],
    ["first", [{ address: "192.0.2.11" }]],
    ["by_name", [worker(1), worker(2)]],
    ["worker_hosts", [1, 2].map((n) => ({ ...worker(n), labels: { from: "tofu" }, ssh: { port: 22 } }))],
  ])("%s gives hosts", async (output, hosts) => {
    expect(await hostsOf(...from(output))).toMatchObject(hosts);
  });

  test("may be one value alone, whose paths lead from its file", async () => {
    const [host] = await hostsOf(...from(undefined, '{"a": {"address": "b", "ssh": {"identityFile": "key"}}}'));
    expect(host).toMatchObject({
      name: "a",
      address: "b",
      ssh: { identityFile: expect.stringMatching(/\/out\/key$/) },
    });
  });

  test.each([
    ["none", OUTPUTS, 'cluster.yaml:12 out/o.json has no hosts in "none"'],
    ["contro", OUTPUTS, 'cluster.yaml:12 out/o.json has no output "contro"'],
    ["control", "{}\n", 'cluster.yaml:12 out/o.json has no output "control"'],
    ["logins", OUTPUTS, 'the output "logins" is sensitive'],
    ["control", "", "out/o.json:1 this is not JSON"],
    ["control", OUTPUTS.slice(0, OUTPUTS.indexOf("-battery")), "this is not JSON"],
    [undefined, '[\n"a",\nnull\n]', "out/o.json:3 spec.groups[0].hosts[1] is empty"],
    [undefined, '[\n{"address": "a",\n"id": 7}]', 'out/o.json:3 unknown key "id"'],
    ["control", '{"terraform_version": "1.11.5", "outputs": {}}', "out/o.json:1 this is a state"],
  ])("is refused with its own line (%#)", async (output, text, error) => {
    expect(await errorOf(...from(output, text))).toContain(error);
  });
});

test.each([
  [{ inventory: "gone" }, {}, "cluster.yaml:11 cannot read gone: there is no such file"],
  [{ terraform: "gone" }, {}, "cluster.yaml:11 cannot read gone: there is no such file"],
  [{ terraform: "." }, {}, "this is a folder"],
  [{ inventory: "a", output: "b" }, {}, "cluster.yaml:10 hostsFrom takes either"],
  [{ inventory: "a" }, { hosts: ["b"] }, "cluster.yaml:10 this group has both hosts and hostsFrom"],
])("hostsFrom %j is refused", async (source, group, error) => {
  expect(await errorOf({}, source, group)).toContain(error);
});

test("a second file can name another inventory, another kind of source, or the hosts themselves", async () => {
  const { folder, file } = site(
    { hosts: "[cp]\na\n", "prod/hosts": "[cp]\nb\n", "prod/o.json": '["c"]' },
    { inventory: "hosts", group: "cp" },
  );
  const addressWith = async (fields) => {
    const overlay = write(`spec: {groups: [{name: control, ${fields}}]}`, "prod/prod.yaml", folder);
    return (await loadCluster([file, overlay])).cluster.spec.groups[0].hosts[0].address;
  };
  expect(await addressWith("hostsFrom: {inventory: hosts}")).toBe("b");
  expect(await addressWith("hostsFrom: {terraform: o.json}")).toBe("c");
  expect(await addressWith("hosts: [d]")).toBe("d");
});

test("an inventory that is cut off removes no node, and its passwords are never shown", async () => {
  const operator = new Operator().edit([1], [], { workers: { hosts: undefined, hostsFrom: { inventory: "hosts" } } });
  const inventory = (hosts) =>
    write(`[all:vars]\nansible_password=${SECRET}\n[workers]\n${hosts}`, "hosts", operator.folder);
  const shown = [];
  const run = async (verb) => {
    const result = await operator.run(verb, { onEvent: (event) => shown.push(event) });
    shown.push(result);
    return result;
  };
  inventory("10.0.0.6\n10.0.0.7");
  for (const verb of [validate, plan, apply, history]) await run(verb);
  expect(JSON.stringify(shown)).toContain("10.0.0.7");
  expect(JSON.stringify(shown)).not.toContain(SECRET);

  inventory("10.0.0.6");
  expect(await refusals(run(apply))).toEqual([expect.stringContaining("may be cut off")]);
  inventory("10.0.0.6\n");
  expect((await run(plan)).changes.map(({ action }) => action)).toContain("remove");
});
