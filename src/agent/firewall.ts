import { isDeepStrictEqual } from "node:util";
import { repairAfterFlush } from "./flush.ts";
import { run } from "./host.ts";
import type { Reconciler } from "./reconciler.ts";
import type { Family } from "./settings.ts";

// Lets the pods' traffic through the host's firewall, and masquerades what leaves the pod range.

const FORWARD = "GARBOARD-FORWARD";
const MASQUERADE = "GARBOARD-MASQUERADE";
const JUMP_TO_MASQUERADE = `-A POSTROUTING -j ${MASQUERADE}`;
const IPTABLES = { 4: "iptables", 6: "ip6tables" };

/** A reload of the host's firewall shows in the filter table, so the nat table is otherwise read only this often. */
const NAT_RESYNC = 300_000;
const natReadAt = { 4: -Infinity, 6: -Infinity };

export const firewall: Reconciler = {
  name: "firewall",
  runsOn: () => true,
  // A firewall that is reloaded or added to cuts the pods off until the next pass.
  resync: 10,
  async reconcile({ settings }) {
    for (const family of settings.families) {
      const { version } = family;
      const found = await list(version, "filter");
      await repairAfterFlush(IPTABLES[version], found, FORWARD);
      if (!settings.hasOverlay) continue;
      const filter = filterChanges(family, found);
      if (filter.length === 0 && performance.now() - natReadAt[version] < NAT_RESYNC) continue;
      await restore(version, "nat", natChanges(family, await listOwnNat(version)));
      await restore(version, "filter", filter);
      natReadAt[version] = performance.now();
    }
  },
};

/** From the lines of `iptables -S`, to those for `iptables-restore --noflush`. */
export function filterChanges({ version, pods, services }: Family, filter: string[]): string[] {
  const unreachable = version === 4 ? "icmp-port-unreachable" : "icmp6-port-unreachable";
  const rules = [
    // A service address that kube-proxy has not translated is refused, so that an early pod tries again at once.
    `-s ${pods} -d ${services} -j REJECT --reject-with ${unreachable}`,
    `-s ${pods} -j ACCEPT`,
    `-d ${pods} -j ACCEPT`,
  ];
  return [...chain(filter, FORWARD, rules), ...jumpFromForward(filter)];
}

function natChanges({ pods }: Family, nat: string[]): string[] {
  const rule = `-s ${pods} ! -d ${pods} -j MASQUERADE --random-fully`;
  return [...chain(nat, MASQUERADE, [rule]), ...(nat.includes(JUMP_TO_MASQUERADE) ? [] : [JUMP_TO_MASQUERADE])];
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

async function list(version: 4 | 6, table: string, ...name: string[]): Promise<string[]> {
  return (await run([IPTABLES[version], "--wait", "-t", table, "-S", ...name])).split("\n");
}

/** The whole table has rules for every Service. Our chain exists if something jumps to it. */
async function listOwnNat(version: 4 | 6): Promise<string[]> {
  const postrouting = await list(version, "nat", "POSTROUTING");
  const own = postrouting.includes(JUMP_TO_MASQUERADE) ? await list(version, "nat", MASQUERADE) : [];
  return [...postrouting, ...own];
}

/** In one transaction. */
async function restore(version: 4 | 6, table: string, changes: string[]): Promise<void> {
  if (changes.length === 0) return;
  await run([`${IPTABLES[version]}-restore`, "--wait", "--noflush"], `*${table}\n${changes.join("\n")}\nCOMMIT\n`);
}
