import type { FirewallFacts } from "../../host/firewall.ts";
import { formatList } from "../../os/format.ts";
import { firewalldHas, firewalldMeaning, firewalldRules } from "./firewalld.ts";
import { type FirewallSettings, grantsOf, type Meaning } from "./grants.ts";
import type { Peer } from "./peers.ts";
import { ufwMeaning, ufwRules } from "./ufw.ts";

// Compares a host's firewalls with what they should let in. `apply` and the node agent both do so, and so agree.

export interface RuleChanges {
  add: string[];
  /** The operator has these in firewalld's permanent configuration, and has yet to load them. They stay the operator's. */
  load: string[];
  remove: string[];
}

/** Pure. A rule that the operator has already is not added, and so never becomes ours to remove. */
export function compareRules(settings: FirewallSettings, others: Peer[], facts: FirewallFacts): RuleChanges {
  const { firewalld, ufw } = facts;
  const grants = grantsOf(settings, others);
  const wanted = new Set([
    ...(firewalld ? firewalldRules(grants, firewalld, facts.ours) : []),
    ...(ufw ? ufwRules(grants, ufw) : []),
  ]);
  const ours = new Set(facts.ours.filter((rule) => isOfUfw(rule) || firewalld?.runtime.length));
  // ufw would replace a rule that differs only in its action or its comment.
  const present = new Set([
    ...(firewalld ? firewalldHas(firewalld) : []),
    ...(ufw ? [...ufw.theirs, ...ufw.denied, ...facts.ours.filter(isOfUfw)] : []),
  ]);
  const isTheirs = (rule: string): boolean => {
    const permanent = rule.replace(" runtime ", " permanent ");
    return present.has(permanent) && !ours.has(permanent);
  };
  const missing = [...wanted].filter((rule) => !present.has(rule));
  return {
    add: missing.filter((rule) => !isTheirs(rule)),
    load: missing.filter(isTheirs),
    remove: [...ours].filter((rule) => !wanted.has(rule)),
  };
}

function isOfUfw(rule: string): boolean {
  return rule.startsWith("ufw ");
}

export function meaningOf(rule: string): Meaning {
  return isOfUfw(rule) ? ufwMeaning(rule) : firewalldMeaning(rule);
}

/** As `firewall_change` in assets/node/firewall.sh takes them. Empty if there are none. */
export function changeLines(changes: RuleChanges): string {
  const verbs = ["add", "load", "remove"] as const;
  return verbs.flatMap((verb) => changes[verb].map((rule) => `${verb} ${rule}`)).join("\n");
}

/** For a plan: one line for all that is opened or closed to the same sources. `names` are the nodes', by address. */
export function describeRules(verb: string, rules: string[], names: ReadonlyMap<string, string>): string[] {
  const sources = new Map<string, Set<string>>();
  for (const { where, what, source } of rules.map(meaningOf)) {
    const key = `${where}\n${what}`;
    sources.set(key, (sources.get(key) ?? new Set()).add(source ? (names.get(source) ?? source) : "anyone"));
  }
  const lines = new Map<string, string[]>();
  for (const [key, from] of sources) {
    const [where, what = ""] = key.split("\n");
    const line = `${where}: ${verb} \n from ${formatList([...from])}`;
    lines.set(line, [...(lines.get(line) ?? []), what]);
  }
  return [...lines].map(([line, all]) => line.replace("\n", all.join(", ")));
}
