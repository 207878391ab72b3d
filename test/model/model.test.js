import "./mocks.js";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { apply, backupEtcd, plan, restoreEtcd, rotateCa, rotateKeys } from "../../src/index.ts";
import { scratch, write } from "../support/files.js";
import { current } from "./mocks.js";
import { Site } from "./site.js";

// The real operations, planners and steps, run against a model of the hosts. Only what leaves this process is replaced.

const VERSIONS = ["1.32.1", "1.33.4", "1.34.3"];
const RUNS = Number(process.env.GARBOARD_MODEL_RUNS ?? 12);

const controlNumber = fc.integer({ min: 1, max: 5 });
const layout = fc.record({
  control: fc.uniqueArray(controlNumber, { minLength: 1, maxLength: 5, size: "max" }),
  workers: fc.subarray([6, 7]),
  // The first control plane is called this, and so may take over the name of another host.
  alias: fc.option(fc.constant("first"), { nil: undefined, freq: 2 }),
});
const kills = fc.array(
  fc.integer({ min: 2, max: 240 }).map((half) => half / 2),
  { maxLength: 2 },
);
const faultKind = fc.constantFrom("off", "off", "on", "wipe", "reinstall");
const fault = fc.record({ kind: faultKind, host: fc.integer({ min: 1, max: 7 }) });
const episodeOf = (layouts, faults) =>
  fc.record({
    faults: fc.array(faults, { maxLength: 2 }),
    layout: fc.option(layouts, { nil: undefined, freq: 3 }),
    upgrades: fc.constantFrom(0, 0, 1, 2),
    verb: fc.constantFrom("apply", "apply", "apply", "apply", "rotate", "rotate-keys", "restore"),
    kills,
    // Afterwards: a verb is run with the state from before this episode, or with one character of the state changed.
    staleVerb: fc.constantFrom(undefined, "apply", "rotate", "rotate-keys", "restore", "backup"),
    damage: fc.record({ key: fc.constantFrom("cluster.json", "keys.json"), at: fc.nat() }),
    // And a node is taken out of the file, the run is killed, and the node is put back.
    regret: fc.option(fc.record({ pick: fc.nat(), killAt: fc.integer({ min: 2, max: 60 }).map((half) => half / 2) }), {
      nil: undefined,
      freq: 2,
    }),
    // Whether the operator goes on to the next episode without finishing this one.
    isAbandoned: fc.constantFrom(false, false, true),
  });

/** With hosts 8 to 11 for etcd, or with none, so that it moves. */
const etcdLayout = fc.record({
  control: fc.subarray([1, 2, 3], { minLength: 1 }),
  workers: fc.subarray([6]),
  etcd: fc.oneof(
    { arbitrary: fc.constant([]), weight: 1 },
    { arbitrary: fc.subarray([8, 9, 10, 11], { minLength: 1 }), weight: 2 },
  ),
});
const etcdFault = fc.record({ kind: faultKind, host: fc.constantFrom(1, 2, 3, 8, 9, 10, 11) });

/** Refusals that the model's hosts can earn. Any other error is a fault in garboard. */
const FAIR =
  /no quorum|is unreachable|cannot connect|cannot become|take the names or addresses|unfinished|cut off by new CAs|without the new keys|would keep Secrets that the old key reads|no upgrade begins|no rotation begins|cannot be stopped|have the same name|etcd cannot (move|go)/;

class Operator {
  folder = scratch();
  site = new Site();
  version = 0;
  names = {};
  seen = new Set();
  log = [];

  constructor() {
    current.site = this.site;
    this.images = VERSIONS.map((version) => write("", version, this.folder));
  }

  /** Hosts keep their names for as long as they stay in the file. */
  edit({ control, workers, etcd = [], alias }) {
    const taken = control.some((number) => this.names[number] === alias);
    this.names = Object.fromEntries(
      [...control, ...workers, ...etcd].map((n) => [
        n,
        this.names[n] ?? ((n === control[0] && !taken && alias) || `h${n}`),
      ]),
    );
    Object.assign(this, { control, workers, etcd });
  }

  get listed() {
    return [...this.control, ...this.workers, ...this.etcd];
  }

  get members() {
    return this.etcd.length > 0 ? this.etcd : this.control;
  }

  options(killAt, verb) {
    const hosts = (numbers) => numbers.map((n) => ({ address: `10.0.0.${n}`, name: this.names[n] }));
    const groups = [
      { name: "control", role: "control-plane", hosts: hosts(this.control) },
      { name: "workers", role: "worker", hosts: hosts(this.workers) },
      ...(this.etcd.length > 0 ? [{ name: "etcd", role: "etcd", hosts: hosts(this.etcd) }] : []),
    ];
    const spec = { image: this.images[this.version], upgrade: { via: this.images }, groups };
    const file = write(
      stringify({ apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" }, spec }),
      "cluster.yaml",
      this.folder,
    );
    const isRestoring = verb === "restore" || (this.site.documents.has("cluster.json") && this.site.isRestoring());
    return { ...this.site.begin(killAt, isRestoring), home: this.folder, file, name: "prod" };
  }

  /** Resolves to "done", "killed", "stuck" or "refused". */
  async run(verb, killAt) {
    const { site } = this;
    const backup = join(this.folder, "backup.tar");
    const record = JSON.parse(site.documents.get("cluster.json") ?? '{"hosts": []}');
    // A restore is made with the backup's version, and nobody asks for one older than the cluster's.
    const reached = VERSIONS.indexOf(record.upgrade?.kubernetes ?? record.kubernetes);
    this.version = verb === "restore" ? this.backupVersion : record.restore ? reached : Math.max(this.version, reached);
    const options = this.options(killAt, verb);
    const dead = record.hosts.filter(({ nodeAddress }) => !site.host(nodeAddress).isUp).map(({ name }) => name);
    const verbs = {
      apply: () => apply(options),
      rotate: () => rotateCa(options),
      "rotate-keys": async () => {
        const old = JSON.parse(site.documents.get("keys.json")).keyRotation ? [] : site.keys.servers;
        await rotateKeys(options);
        site.keys.checkReplaced(old);
      },
      backup: () => backupEtcd({ ...options, out: backup }).then(() => site.keys.backUp()),
      restore: () => restoreEtcd({ ...options, from: backup, dead }),
    };
    const error = await verbs[verb]().then(
      () => undefined,
      (thrown) => thrown,
    );
    this.log.push({
      verb,
      killAt,
      error: error?.problems?.[0]?.message ?? error?.message,
      plans: site.plans,
      waits: site.waits,
      changes: site.changes,
    });
    expect(site.violations).toEqual([]);
    // A host that is declared dead stays so.
    if (verb === "restore" && site.isRestoring() + !error)
      for (const host of site.hosts.filter(({ isUp }) => !isUp)) host.reinstall();
    // A restore is planned with no API to list the Nodes, so it cannot tell which rules are stale.
    if (!error && (verb === "restore" || record.restore)) site.closeFirewalls();
    if (!error) return "done";
    if (["killed", "stuck"].includes(error.message)) return error.message;
    if (error.code !== "preflight") throw new Error(JSON.stringify(error.problems), { cause: error });
    this.refusal = error.problems.map(({ message }) => message).join("; ");
    for (const { message } of error.problems) expect(message).toMatch(FAIR);
    return "refused";
  }

  break({ kind, host: number }) {
    const host = this.site.hosts[number - 1];
    if (kind === "wipe") host.data = undefined;
    else if (kind === "reinstall") host.reinstall();
    else host.isUp = kind === "on";
    if (host.markers.has("done/joined")) this.site.objects.register(host, false);
  }

  async expectConverged() {
    const { site } = this;
    const { changes, faults } = await plan(this.options());
    expect([changes, faults.filter(({ cause }) => cause !== "unreachable")]).toEqual([[], []]);
    const members = site.etcd.working.members.map(({ name, peerUrl, isLearner }) => [name, peerUrl, isLearner]);
    expect(members.sort()).toEqual(this.members.map((n) => [this.names[n], site.hosts[n - 1].peerUrl, false]).sort());
    const nodes = site.objects.nodes().map(({ metadata }) => metadata.name);
    expect(Object.values(this.names)).toEqual(expect.arrayContaining(nodes));
    for (const host of this.listed.map((n) => site.hosts[n - 1]).filter(({ isUp }) => isUp)) {
      expect(nodes).toContain(host.owner.node);
      expect(host.kubelet).toBe(`v${VERSIONS[this.version]}`);
      expect(host.etcdRuns).toBe(this.members.includes(host.number));
      if (!this.control.includes(host.number)) continue;
      const dialled = (this.etcd.length > 0 ? this.etcd : [host.number]).map((n) => `10.0.0.${n}`);
      expect(host.dialled.toSorted()).toEqual(dialled.sort());
    }
  }

  /** With every host of the file on, apply converges. A restore is needed only where too many members have lost their data. */
  async heal() {
    for (const number of this.listed) this.break({ kind: "on", host: number });
    const hadMajority = this.site.etcd.working !== undefined;
    let outcome = await this.run("apply");
    if (outcome === "refused" && /etcd cannot (move|go)/.test(this.refusal)) outcome = await this.followHint();
    if (outcome === "refused" && /cannot become|take the names|same name/.test(this.refusal)) return false;
    if (outcome !== "done") {
      expect([outcome, this.refusal, hadMajority]).toEqual([outcome, this.refusal, false]);
      if (!this.hasBackup) return false;
      this.seen.add("restore after lost quorum");
      outcome = await this.run("restore");
    }
    expect(outcome, this.refusal).toBe("done");
    await this.expectConverged();
    expect(await this.run("backup")).toBe("done");
    Object.assign(this, { hasBackup: true, backupVersion: this.version });
    return true;
  }

  /** A move was refused. As its hint says, the hosts that run etcd are listed and applied first. */
  async followHint() {
    const { control, workers, etcd, version } = this;
    const record = JSON.parse(this.site.documents.get("cluster.json"));
    const running = record.hosts.filter(({ role, etcdStarted, leaving }) => role === "etcd" && etcdStarted && !leaving);
    const leaving = record.hosts.filter((host) => host.leaving);
    const numberOf = ({ nodeAddress }) => this.site.host(nodeAddress).number;
    const staying = control.filter((n) => !leaving.map(numberOf).includes(n));
    const isMoveAlone = /during an upgrade/.test(this.refusal) && !record.upgrade;
    if (isMoveAlone) this.version = 0;
    else if (/the removal of/.test(this.refusal) && staying.length > 0) this.edit({ control: staying, workers, etcd });
    else this.edit({ control, workers, etcd: running.map(numberOf) });
    for (const number of this.listed) this.break({ kind: "on", host: number });
    const outcome = await this.run("apply");
    this.edit({ control, workers, etcd });
    this.version = version;
    return outcome === "done" ? this.run("apply") : outcome;
  }

  /** Runs a verb with other documents in place of the state's, which must change nothing. Resolves to its error. */
  async refuses(verb, documents) {
    const { site } = this;
    const [options, own] = [this.options(), site.documents];
    const from = join(this.folder, "backup.tar");
    const verbs = { apply, rotate: rotateCa, "rotate-keys": rotateKeys, restore: restoreEtcd, backup: backupEtcd };
    site.documents = new Map(documents);
    const error = await verbs[verb]({ ...options, from, out: join(this.folder, "wrong.tar") }).catch(
      (thrown) => thrown,
    );
    site.documents = own;
    expect([error instanceof Error, site.changes]).toEqual([true, 0]);
    return error;
  }

  async useWrongStates(earlier, verb, { key, at }) {
    const { documents } = this.site;
    const generation = (all) => JSON.parse(all.get("cluster.json")).generations.known.at(-1);
    const marker = `done/generation-${generation(documents)}`;
    const isTold = this.control.some((n) => this.site.hosts[n - 1].markers.has(marker));
    // The copy's own control planes are asked, unless the file names today's.
    const reaches = JSON.parse(earlier.get("cluster.json")).hosts.some(
      ({ role, nodeAddress }) =>
        role === "control-plane" && this.site.host(nodeAddress).isUp && this.site.host(nodeAddress).markers.has(marker),
    );
    if (verb && generation(earlier) !== generation(documents) && (verb === "apply" || reaches)) {
      expect(isTold).toBe(true);
      const { message, problems } = await this.refuses(verb, earlier);
      if (/is older than the cluster/.test(problems[0]?.message ?? message)) this.seen.add("a stale state");
    }
    const text = documents.get(key);
    const i = at % text.length;
    const damaged = text.slice(0, i) + (text[i] === "x" ? "y" : "x") + text.slice(i + 1);
    expect((await this.refuses("apply", [...documents, [key, damaged]])).code).toBe("bad-state");
    this.seen.add("a damaged state");
  }

  async takeRemovalBack({ pick, killAt }) {
    const { control, workers, etcd, names } = this;
    const candidates = [...workers, ...(control.length > 1 ? control : []), ...(etcd.length > 1 ? etcd : [])];
    const number = candidates[pick % candidates.length];
    if (!number) return;
    const [host, others] = [this.site.hosts[number - 1], (list) => list.filter((n) => n !== number)];
    Object.assign(this, { control: others(control), workers: others(workers), etcd: others(etcd) });
    await this.run("apply", killAt);
    Object.assign(this, { control, workers, etcd, names });
    const entry = JSON.parse(this.site.documents.get("cluster.json")).hosts.find(({ name }) => name === names[number]);
    const [isEarly, layers] = [entry && !entry.leaving, host.layers];
    expect(await this.heal()).toBe(true);
    expect(this.site.objects.nodes().filter(({ spec }) => spec.unschedulable)).toEqual([]);
    if (!isEarly) return;
    // A reset would have emptied it.
    expect(host.layers).toBe(layers);
    this.seen.add("a removal taken back");
  }

  /** Each blow kills a run, `at` thousandths of the way through a whole move. */
  async move({ control, etcd }, startsStacked, blows) {
    const layouts = [[], etcd].map((hosts) => ({ control, workers: [], etcd: hosts }));
    let goal = startsStacked ? 0 : 1;
    const turn = () => {
      goal = 1 - goal;
      this.edit(layouts[goal]);
    };
    this.edit(layouts[goal]);
    expect(await this.run("apply")).toBe("done");
    turn();
    for (const { at, turnsRound } of blows) {
      const changes = 45 * control.length + (goal === 1 ? 45 : 12) * etcd.length;
      expect(["done", "killed"]).toContain(await this.run("apply", 1 + Math.round((at * changes) / 500) / 2));
      const { movingEtcd } = JSON.parse(this.site.documents.get("cluster.json")).status;
      if (movingEtcd) this.seen.add("killed while moving");
      if (movingEtcd && turnsRound) this.seen.add("turned round while moving");
      if (turnsRound) turn();
    }
    expect(await this.run("apply"), this.refusal).toBe("done");
    await this.expectConverged();
  }

  async live(first, firstKills, episodes) {
    this.edit(first);
    for (const point of firstKills) await this.run("apply", point);
    expect(await this.heal()).toBe(true);
    for (const { faults, layout: next, upgrades, verb, kills: points, isAbandoned, ...after } of episodes) {
      const earlier = new Map(this.site.documents);
      for (const one of faults) this.break(one);
      if (next) this.edit(next);
      this.version = Math.min(this.version + upgrades, VERSIONS.length - 1);
      for (const point of [...points, ...(isAbandoned ? [] : [undefined])]) {
        const outcome = await this.run(verb, point);
        this.seen.add(`${verb} ${outcome}`);
        if (outcome === "done" && !verb.startsWith("rotate")) await this.expectConverged();
      }
      if (isAbandoned) continue;
      if (!(await this.heal())) return;
      await this.useWrongStates(earlier, after.staleVerb, after.damage);
      if (after.regret) await this.takeRemovalBack(after.regret);
    }
    await this.heal();
  }
}

/** Has an operator live each story that `arbitraries` make. Resolves to all that they saw. */
async function tell(arbitraries, numRuns, live) {
  const seen = new Set();
  const property = fc.asyncProperty(...arbitraries, async (...story) => {
    const operator = new Operator();
    await live(operator, ...story).catch((error) => {
      console.log(stringify(operator.log.slice(-4)));
      throw error;
    });
    for (const outcome of operator.seen) seen.add(outcome);
  });
  const [seed, path] = [Number(process.env.GARBOARD_MODEL_SEED ?? 1), process.env.GARBOARD_MODEL_PATH];
  await fc.assert(property, { seed, path, numRuns, endOnFailure: true });
  return [...seen];
}

function lives(layouts, faults, runs) {
  const episodes = fc.array(episodeOf(layouts, faults), { minLength: 2, maxLength: 3 });
  return tell([layouts, kills, episodes], runs, (operator, ...story) => operator.live(...story));
}

const PATIENCE = { timeout: 20_000 * RUNS };

test(
  "through random files, faults and kills, a cluster converges, keeps quorum, and is never bootstrapped twice",
  PATIENCE,
  async () => {
    expect(await lives(layout, fault, RUNS)).toEqual(
      expect.arrayContaining([
        "apply done",
        "apply killed",
        "apply refused",
        "rotate-keys done",
        "rotate-keys killed",
        "a stale state",
        "a damaged state",
        "a removal taken back",
      ]),
    );
  },
);

test("so does one whose etcd has hosts of its own, gets them or gives them up", PATIENCE, async () => {
  expect(await lives(etcdLayout, etcdFault, Math.ceil(RUNS / 3))).toEqual(
    expect.arrayContaining(["restore after lost quorum", "rotate done", "a removal taken back"]),
  );
});

test("a move of etcd that is killed anywhere can be finished or turned round, with no restore", PATIENCE, async () => {
  const blow = fc.record({ at: fc.noBias(fc.integer({ min: 0, max: 1000 })), turnsRound: fc.boolean() });
  const sizes = fc.record({ control: fc.constantFrom([1], [1, 2], [1, 2, 3]), etcd: fc.constantFrom([8], [8, 9, 10]) });
  const story = [sizes, fc.boolean(), fc.array(blow, { minLength: 1, maxLength: 3 })];
  const seen = await tell(story, Math.ceil(RUNS / 2), (operator, ...rest) => operator.move(...rest));
  expect(seen).toEqual(expect.arrayContaining(["killed while moving", "turned round while moving"]));
});
