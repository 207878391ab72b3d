import { isDeepStrictEqual } from "node:util";
import { run } from "./host.ts";
import type { Reconciler } from "./reconciler.ts";
import type { Family } from "./settings.ts";

// Lets the pods' traffic through the host's firewall, and masquerades what leaves the pod range.

const FORWARD = "GARBOARD-FORWARD";
const MASQUERADE = "GARBOARD-MASQUERADE";

/** The lines of `iptables -S`: all of the filter table, and of the nat table those of POSTROUTING and of our chain. */
export type Rules = Record<"filter" | "nat", string[]>;

export const firewall: Reconciler = {
  name: "firewall",
  runsOn: ({ hasOverlay }) => hasOverlay,
  // A firewall that is reloaded or added to cuts the pods off until the next pass.
  resync: 10,
  async reconcile({ settings }) {
    for (const family of settings.families) {
      const iptables = family.version === 4 ? "iptables" : "ip6tables";
      const script = restoreScript(family, await readRules(iptables));
      if (script) await run([`${iptables}-restore`, "--wait", "--noflush"], script);
    }
  },
};

/** What `iptables-restore --noflush` must do, each table in one transaction. Empty if all is in place. */
export function restoreScript({ version, pods, services }: Family, { filter, nat }: Rules): string {
  const unreachable = version === 4 ? "icmp-port-unreachable" : "icmp6-port-unreachable";
  const changes = {
    filter: [
      ...chain(filter, FORWARD, [
        // A service address that kube-proxy has not translated is refused, so that an early pod tries again at once.
        `-s ${pods} -d ${services} -j REJECT --reject-with ${unreachable}`,
        `-s ${pods} -j ACCEPT`,
        `-d ${pods} -j ACCEPT`,
      ]),
      ...jumpFromForward(filter),
    ],
    nat: [
      ...chain(nat, MASQUERADE, [`-s ${pods} ! -d ${pods} -j MASQUERADE --random-fully`]),
      ...[`-A POSTROUTING -j ${MASQUERADE}`].filter((jump) => !nat.includes(jump)),
    ],
  };
  return Object.entries(changes)
    .map(([table, lines]) => (lines.length > 0 ? `*${table}\n${lines.join("\n")}\nCOMMIT\n` : ""))
    .join("");
}

function rulesOf(table: string[], name: string): string[] {
  return table.flatMap((line) => (line.startsWith(`-A ${name} `) ? line.slice(`-A ${name} `.length) : []));
}

/** Writes a chain afresh, unless it is right. The `rules` are spelt as iptables prints them. */
function chain(table: string[], name: string, rules: string[]): string[] {
  if (isDeepStrictEqual(rulesOf(table, name), rules)) return [];
  return [`:${name} - [0:0]`, ...rules.map((rule) => `-A ${name} ${rule}`)];
}

/**
 * The jump belongs before the first rule that refuses everything, and else at the end, so that the host's more specific
 * rules keep applying to pods. One that packets reach stays where it is.
 */
function jumpFromForward(filter: string[]): string[] {
  const rules = rulesOf(filter, "FORWARD");
  const index = rules.map(unconditionalTarget).findIndex((target) => target === FORWARD || refuses(filter, target));
  if (index < 0) return [`-A FORWARD -j ${FORWARD}`];
  if (unconditionalTarget(rules[index] ?? "") === FORWARD) return [];
  // A jump that is there already comes after that place, so deleting it moves no rule before it.
  const unreached = rules.includes(`-j ${FORWARD}`) ? [`-D FORWARD -j ${FORWARD}`] : [];
  return [...unreached, `-I FORWARD ${index + 1} -j ${FORWARD}`];
}

/** Where a rule sends packets, if it matches them all. */
function unconditionalTarget(rule: string): string | undefined {
  return /^(?:-m comment --comment (?:"(?:[^"\\]|\\.)*"|\S+) )?-[jg] (\S+)/.exec(rule)?.[1];
}

/** Whether every packet that no specific rule takes is refused. The kernel allows no loop of chains. */
function refuses(filter: string[], target: string | undefined): boolean {
  if (target === undefined) return false;
  if (target === "REJECT" || target === "DROP") return true;
  for (const next of rulesOf(filter, target).map(unconditionalTarget)) {
    if (next === "RETURN" || next === "ACCEPT") return false;
    if (refuses(filter, next)) return true;
  }
  return false;
}

async function readRules(iptables: string): Promise<Rules> {
  const list = async (table: string, ...name: string[]): Promise<string[]> =>
    (await run([iptables, "--wait", "-t", table, "-S", ...name])).split("\n");
  // The whole nat table has rules for every Service. Our chain exists if something jumps to it.
  const [filter, postrouting] = [await list("filter"), await list("nat", "POSTROUTING")];
  const own = postrouting.includes(`-A POSTROUTING -j ${MASQUERADE}`) ? await list("nat", MASQUERADE) : [];
  return { filter, nat: [...postrouting, ...own] };
}
