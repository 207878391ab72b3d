import "./mocks.js";
import { cpSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { planAsMarkdown } from "../../src/cli/markdown.ts";
import { withoutMissingFiles } from "../../src/host/ssh-files.ts";
import { apply, applyPlan, diffRevision, history, plan, savePlan } from "../../src/index.ts";
import { findCheckout } from "../../src/reconcile/checkouts.ts";
import { StoredPaths } from "../../src/reconcile/stored-paths.ts";
import { WrittenPaths } from "../../src/spec/paths.ts";
import { State } from "../../src/state/state.ts";
import { HEADER, scratch, write } from "../support/files.js";
import { run } from "../support/run.js";
import { resealed } from "../support/state.js";
import { Operator } from "./operator.js";

// People with their own homes and checkouts, against the model of the hosts. test/soak/team.test.js has real ones.

afterEach(() => vi.unstubAllEnvs());

class Person extends Operator {
  home = this.folder;

  constructor(site, checkout) {
    super();
    this.site = site ?? this.site;
    this.folder = join(this.home, checkout);
    mkdirSync(this.folder, { recursive: true });
    write("key", "key", this.home);
    write("Qz7X-password\n", "password", this.folder);
    this.checkOut("one");
  }

  checkOut(level, version = "1.34.3") {
    write(`LEVEL=${level}\nAGENT_TOKEN=Qz7X-${level}\n`, "agent.env", this.folder);
    write("", version, this.folder);
    const spec = {
      image: version,
      ssh: { identityFile: "~/key", knownHostsFile: "../known_hosts" },
      registries: { "r.test": { username: "ci", password: { file: "password" } } },
    };
    return this.edit([1], [6, 7], { spec, workers: { files: [{ path: "/etc/agent.env", from: "agent.env" }] } });
  }

  run(verb, more) {
    vi.stubEnv("HOME", this.home);
    return super.run(verb, { home: this.home, ...more });
  }
}

function team() {
  const ana = new Person(undefined, "src/infra");
  return [ana, new Person(ana.site, "builds/17"), new Person(ana.site, "job")];
}

test("a plan that one person saves, another applies from their own checkout, and a third sees no drift", async () => {
  const people = team();
  const [ana, review, deploy] = people;
  // The upgrade's plan names the folder for its backup.
  for (const commit of [["one"], ["two", "1.35.0"]]) {
    for (const person of people) person.checkOut(...commit);
    await review.run(savePlan);
    const saved = join(deploy.folder, "change.plan");
    cpSync(review.out, saved);
    expect(await deploy.run(applyPlan, { plan: saved, file: undefined })).toMatchObject({ converged: true });
    for (const person of people) expect((await person.run(plan)).changes).toEqual([]);
    const stored = [readFileSync(saved, "utf8"), ...ana.site.documents.values()].join();
    for (const { home } of people) expect(stored).not.toContain(home);
    expect(stored).not.toContain("Qz7X");
  }
  ana.host(7).isUp = false;
  expect(await ana.run(apply)).toMatchObject({ changes: [], pending: [] });
  expect(await ana.run(history)).toHaveLength(2);
});

test("a stale plan names all that differs", async () => {
  const [ana, review] = team();
  await ana.run(apply);
  await review.checkOut("two").run(savePlan);
  write("another\n", "password", ana.folder);
  ana.host(6).dirty("kubelet");
  await expect(ana.run(applyPlan, { plan: review.out })).rejects.toThrow(
    "that it names, differs (./agent.env, a CA or password of spec.registries), and a host or a Node differs (10.0.0.6); nothing",
  );
});

test("a state with somebody's absolute paths shows a colleague no drift, and their apply only rewrites it", async () => {
  const [ana, bob] = team();
  await ana.run(apply);
  const { documents } = ana.site;
  const portable = JSON.parse(documents.get("cluster.json"));
  const paths = new StoredPaths("prod", { checkout: ana.folder });
  documents.set("cluster.json", resealed(await paths.local(portable)));
  expect(documents.get("cluster.json")).toContain(join(ana.folder, "agent.env"));
  expect((await bob.run(plan)).changes).toEqual([]);
  await bob.run(apply);
  expect(JSON.parse(documents.get("cluster.json"))).toEqual(portable);
});

test("an absolute path that was written as one is never taken for another file of its name", async () => {
  const [ana] = team();
  const identityFile = write("", "key");
  await ana.edit([1], [6], { workers: { ssh: { identityFile } } }).run(apply);
  const written = new WrittenPaths(ana.folder);
  written.resolve(ana.folder, "~/key");
  const { hosts } = await new State(ana.site.store(), "prod", new StoredPaths("prod", {}, written)).record();
  expect(hosts[1].target.ssh).toEqual({ identityFile });
});

describe("a command without a file", () => {
  test("reads paths from this machine's checkout and home, and writes them back as they were", async () => {
    const [ana, bob, nobody] = team();
    await ana.run(apply);
    await bob.run(plan);
    rmSync(ana.home, { recursive: true });
    const before = ana.site.documents.get("cluster.json");
    const sshOf = async ({ home }) => {
      vi.stubEnv("HOME", home);
      const state = new State(ana.site.store(), "prod", new StoredPaths("prod", { home }));
      await state.update((record) => record);
      expect(JSON.parse(ana.site.documents.get("cluster.json"))).toEqual(JSON.parse(before));
      return (await state.record()).hosts[0].target.ssh;
    };
    const [identityFile, knownHostsFile] = [join(bob.home, "key"), join(bob.home, "builds/known_hosts")];
    expect(await sshOf(bob)).toEqual({ identityFile, knownHostsFile });
    expect(withoutMissingFiles(await sshOf(nobody), () => true)).toEqual({
      ssh: { identityFile: join(nobody.home, "key") },
      missing: ["ssh.knownHostsFile /<checkout>/../known_hosts"],
    });
  });

  test("takes the current folder only if it is this cluster's, and nobody else can write to it", async () => {
    const [folder, before] = [scratch(), process.cwd()];
    const find = () => findCheckout("prod", ["./ssh_config"], { home: scratch() });
    write("", "ssh_config", folder);
    process.chdir(folder);
    try {
      write(HEADER.replace("prod", "prod-2"), "cluster.yaml", folder);
      expect(await find()).toBeUndefined();
      write(HEADER, "cluster.yaml", folder);
      expect(await find()).toBe(process.cwd());
      await run(["chmod", "o+w", folder]);
      expect(await find()).toBeUndefined();
    } finally {
      process.chdir(before);
    }
  });
});

test.each([
  ["a", "./a"],
  ["./a/../b c", "./b c"],
  ["../infra/a", "./a"],
  ["../../shared/a", "../../shared/a"],
  ["~/infra/a", "~/infra/a"],
  ["/home/ana/infra/a", "/home/ana/infra/a"],
  ["./~/a", "./~/a"],
])("the path %s is stored as %s", (written, stored) => {
  vi.stubEnv("HOME", "/home/ana");
  const paths = new WrittenPaths("/home/ana/infra");
  expect(paths.portable(paths.resolve(paths.folder, written))).toBe(stored);
});

test("history has the commit, the outcome and the diff of each change, also to a secret alone", async () => {
  const [ana] = team();
  const git = (...args) => run(["git", "-c", "user.name=a", "-c", "user.email=a@a.test", ...args], { cwd: ana.folder });
  await ana.run(apply);
  ana.checkOut("two");
  for (const args of ["init", "add --all", "commit -m two"]) await git(...args.split(" "));
  const commit = (await git("rev-parse", "HEAD")).trim();
  const effects = ana.site.perform;
  ana.site.perform = () => Promise.reject(new Error("broken"));
  await expect(ana.run(apply)).rejects.toThrow();
  expect((await ana.run(history)).at(-1)).toMatchObject({ revision: 2, outcome: "failed" });
  ana.site.perform = effects;
  await ana.run(apply);
  write("Qz7X-another\n", "password", ana.folder);
  await ana.run(apply);
  write(
    readFileSync(ana.file, "utf8").replace("spec:", "spec:\n  proxy: {http: Qz7X-proxy}"),
    "cluster.yaml",
    ana.folder,
  );
  await ana.run(apply);

  const revisions = await ana.run(history);
  expect(revisions.map(({ git, outcome, changed }) => [git, outcome, changed])).toEqual([
    [undefined, "succeeded", undefined],
    [{ commit, dirty: false }, "succeeded", ["./agent.env"]],
    [{ commit, dirty: true }, "succeeded", ["a CA or password of spec.registries"]],
    [{ commit, dirty: true }, "succeeded", ["spec.proxy", "spec.proxy.http"]],
  ]);
  const [second, last] = [await ana.run(diffRevision, { revision: 2 }), await ana.run(diffRevision)];
  expect(second.files).toEqual([{ path: "./agent.env", lines: ["-LEVEL=one", "+LEVEL=two", " AGENT_TOKEN=********"] }]);
  expect(second.changes).toMatchObject(
    ["h6", "h7"].map((subject) => ({ subject, reasons: ["update /etc/agent.env"] })),
  );
  expect(last.diff.filter((line) => /^[+-]/.test(line))).toEqual([
    "+  proxy:",
    '+    http: "********"',
    "+    noProxy: []",
  ]);
  expect(JSON.stringify([revisions, second, last])).not.toContain("Qz7X");
});

describe("a plan in Markdown", () => {
  const planOf = (changes, warnings = []) => ({ cluster: "prod", changes, warnings, faults: [], unreachable: [] });

  /** What a renderer would read as markup. */
  function outsideCode(markdown) {
    let fence;
    const lines = markdown.split("\n").filter((line) => {
      const ticks = /^ {0,3}(`{3,})/.exec(line)?.[1];
      const wasInside = fence !== undefined;
      if (ticks && !wasInside) fence = ticks;
      else if (ticks?.length >= fence?.length && line.trim() === ticks) fence = undefined;
      return !wasInside && !fence;
    });
    expect(fence).toBeUndefined();
    return lines.join("\n").replace(/<code>[^<>\n]*<\/code>/g, "");
  }

  test("keeps users' text in code", () => {
    const text = "EVIL</code>\n```\n````\n</details>@EVIL [EVIL](https://a.test)\r```\r# EVIL";
    const change = { action: "change", subject: text, reasons: [text], diffs: [{ path: text, lines: ["```", text] }] };
    const markdown = planAsMarkdown({ ...planOf([change], [{ message: text, hint: text }]), unreachable: [text] });
    expect(markdown).toContain("@EVIL [EVIL]");
    expect(markdown).not.toContain("\r");
    expect(outsideCode(markdown)).not.toContain("EVIL");
  });

  test.each([3, 40, 5000])("of %i large changes fits a comment, with its removals and short diffs whole", (length) => {
    const lines = (n) => Array.from({ length: Math.ceil(20_000 / length) }, () => `+${"ü".repeat(150)} ${n}`);
    const changes = Array.from({ length }, (_, n) => ({
      ...{ action: "change", subject: `h${n}`, reasons: ["update a file"] },
      diffs: [{ path: "/etc/a", lines: n === 1 ? ["+short"] : lines(n) }],
    }));
    const removal = { action: "remove", subject: "db-1", reasons: ["drain and remove"] };
    const markdown = planAsMarkdown(planOf([...changes, removal], Array(length).fill({ message: "ü".repeat(900) })));
    expect(Buffer.byteLength(markdown)).toBeLessThan(60_000);
    for (const part of [`${length} to change, 1 to remove`, "- db-1\n", "+short\n```", "more lines"])
      expect(markdown).toContain(part);
    expect(outsideCode(markdown)).not.toContain("ü");
  });
});

test("the manual shows the pipeline that the tests run", () => {
  const read = (path) => readFileSync(join(import.meta.dirname, "../..", path), "utf8");
  expect(read("docs/pipelines.md")).toContain(read("examples/pipeline/ci.sh"));
});
