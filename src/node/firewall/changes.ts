import type { FirewallFacts } from "../../host/firewall.ts";
import { formatList } from "../../os/format.ts";
import { firewalldHas, firewalldMeaning, firewalldRules } from "./firewalld.ts";
import { type FirewallSettings, grantsOf, type Meaning } from "./grants.ts";
import { describeOpening, type Opening, portRange } from "./openings.ts";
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
  const ours = new Set(facts.ours.filter((rule) => isOfUfw(rule) || firewalld?.runtime.length));
  const allowed = [
    ...(firewalld ? firewalldHas(firewalld) : []),
    ...(ufw?.theirs ?? []),
    ...facts.ours.filter(isOfUfw),
  ];
  // ufw would replace a rule that differs only in its action or its comment.
  const present = new Set([...allowed, ...(ufw?.denied ?? [])]);
  const [added, theirs] = [allowed.filter((rule) => ours.has(rule)), allowed.filter((rule) => !ours.has(rule))];
  const grants = grantsOf(withTheirLimits(settings, others, theirs, added), others);
  const wanted = new Set([
    ...(firewalld ? firewalldRules(grants, firewalld, facts.ours) : []),
    ...(ufw ? ufwRules(grants, ufw) : []),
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

/**
 * An operator who has opened a port to some sources has said who its users are, so it is opened only to the nodes besides.
 * One that garboard has opened to anyone stays so: closing it could cut users off.
 */
function withTheirLimits(
  settings: FirewallSettings,
  others: Peer[],
  theirs: string[],
  ours: string[],
): FirewallSettings {
  const nodes = new Set([...settings.peers, ...others].flatMap(({ addresses }) => addresses));
  const allowed = theirs.filter((rule) => isOfUfw(rule) || rule.endsWith(" accept")).map(meaningOf);
  const limited = new Set(allowed.filter(({ source }) => source && !nodes.has(source)).map(({ what }) => what));
  const open = new Set(ours.map(meaningOf).flatMap(({ what, source }) => (source ? [] : what)));
  const openings = settings.openings.flatMap((opening): Opening[] => {
    const what = describeOpening(opening);
    const isLimited = limited.has(what) || limited.has(`${portRange(opening)}/any`);
    if (opening.from !== "anyone" || !isLimited || open.has(what)) return [opening];
    return opening.neededBy === "none" ? [] : [{ ...opening, from: "nodes" }];
  });
  return { ...settings, openings };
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
