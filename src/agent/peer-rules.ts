import { readFile } from "node:fs/promises";
import { parseFirewall } from "../host/firewall.ts";
import { changeLines, compareRules, meaningOf, type RuleChanges } from "../node/firewall/changes.ts";
import type { FirewallSettings } from "../node/firewall/grants.ts";
import { type Peer, unexpired } from "../node/firewall/peers.ts";
import { SCRIPTS } from "../node/input.ts";
import { run } from "./host.ts";
import { NODES } from "./nodes.ts";
import type { Reconciler } from "./reconciler.ts";

const SETTINGS = "/var/lib/garboard/firewall/settings.json";
/** Asking firewalld or ufw takes a second, so while nothing changes they are asked only this often. */
const RECHECK = 600_000;
const RETRY = 15_000;

let last = { input: "", outcome: Promise.resolve(), until: 0 };

/**
 * Has firewalld or ufw admit the nodes that the cluster file did not list when this host last heard of it: enrolled ones,
 * and those that joined while it was off. It does nothing on a host whose firewall garboard does not manage.
 */
export const peerRules: Reconciler = {
  name: "firewall rules for other nodes",
  runsOn: () => true,
  resync: 10,
  async reconcile({ read }) {
    const nodes = read(NODES);
    const text = await readFile(SETTINGS, "utf8").catch(() => undefined);
    if (!nodes || !text) return;
    const others = unexpired(
      nodes.flatMap(({ peers }) => peers),
      Date.now(),
    );
    const input = text + JSON.stringify(others);
    if (input !== last.input || performance.now() > last.until) {
      const outcome = admit(others);
      const hasWorked = await outcome.then(
        () => true,
        () => false,
      );
      last = { input, outcome, until: performance.now() + (hasWorked ? RECHECK : RETRY) };
    }
    return last.outcome;
  },
};

async function admit(others: Peer[]): Promise<void> {
  const facts = parseFirewall((await call("firewall_show")).split("\n"));
  if (!facts?.settings) return;
  if (facts.firewalld?.runtime.length === 0) throw new Error("firewalld does not answer");
  const settings = JSON.parse(facts.settings) as FirewallSettings;
  const lines = changeLines(forUnlisted(compareRules(settings, others, facts), settings, others));
  if (lines) await call('firewall_change "$(cat)"', lines);
}

/** Any other difference is drift, and waits for a plan that shows it. */
export function forUnlisted(changes: RuleChanges, { peers }: FirewallSettings, others: Peer[]): RuleChanges {
  const listed = new Set(peers.flatMap(({ addresses }) => addresses));
  const known = new Set(others.flatMap(({ addresses }) => addresses));
  const isFor = (rule: string, isKnown: boolean): boolean => {
    const { source } = meaningOf(rule);
    return source !== undefined && !source.includes("/") && !listed.has(source) && known.has(source) === isKnown;
  };
  return {
    add: changes.add.filter((rule) => isFor(rule, true)),
    load: changes.load.filter((rule) => isFor(rule, true)),
    remove: changes.remove.filter((rule) => isFor(rule, false)),
  };
}

function call(command: string, input?: string): Promise<string> {
  return run(["sh", "-c", `export LC_ALL=C; . ${SCRIPTS}/firewall.sh; ${command}`], input);
}
