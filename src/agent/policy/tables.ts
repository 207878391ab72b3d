import { isDeepStrictEqual } from "node:util";

// An nftables table as data, and the commands that lead from one such to another.

export const POLICY_TABLE = "garboard-policy";

export interface NftSet {
  /** Such as `typeof ip saddr`. */
  type: string;
  /** From each key to its verdict, which is empty unless this is a map. */
  elements: Map<string, string>;
}

/** An interval set's name stands for its elements, so it never changes. Nor does a chain with a hook. */
export interface Table {
  sets: Map<string, NftSet>;
  chains: Map<string, string[]>;
}

export type Ruleset = Record<"inet" | "bridge", Table>;

const FAMILIES = ["inet", "bridge"] as const;
const EMPTY: Table = { sets: new Map(), chains: new Map() };

export function setOf(type: string, keys: string[]): NftSet {
  return { type, elements: new Map(keys.map((key) => [key, ""])) };
}

/** Replaces whatever the tables hold. With no ruleset, it deletes them. */
export function replacement(ruleset: Ruleset | undefined): string {
  return FAMILIES.flatMap((family) => {
    const table = `${family} ${POLICY_TABLE}`;
    return [`add table ${table}`, `delete table ${table}`, ...(ruleset ? changes(table, EMPTY, ruleset[family]) : [])];
  }).join("\n");
}

/** Empty if the two are the same. */
export function difference(from: Ruleset, to: Ruleset): string {
  return FAMILIES.flatMap((family) => changes(`${family} ${POLICY_TABLE}`, from[family], to[family])).join("\n");
}

function changes(table: string, from: Table, to: Table): string[] {
  const written = [...to.chains].filter(([name, rules]) => !isDeepStrictEqual(from.chains.get(name), rules));
  const declarations = [
    ...only(to.sets, from.sets).map(([name, { type }]) => `${kindOf(type)} ${name} { ${type}; }`),
    ...written.map(([name, rules]) => `chain ${name} {\n${rules.join("\n")}\n}`),
  ];
  const oldChains = only(from.chains, to.chains);
  return [
    ...written.flatMap(([name]) => (from.chains.has(name) ? `flush chain ${table} ${name}` : [])),
    ...(declarations.length > 0 ? [`table ${table} {\n${declarations.join("\n")}\n}`] : []),
    ...[...to.sets].flatMap(([name, set]) => elementChanges(`${table} ${name}`, from.sets.get(name), set)),
    // One chain may lead to another, and nothing can be deleted while a rule names it.
    ...oldChains.map(([name]) => `flush chain ${table} ${name}`),
    ...oldChains.map(([name]) => `delete chain ${table} ${name}`),
    ...only(from.sets, to.sets).map(([name]) => `delete set ${table} ${name}`),
  ];
}

function elementChanges(set: string, from: NftSet | undefined, to: NftSet): string[] {
  const [gone, added]: [string[], string[]] = [[], []];
  for (const [key, verdict] of from?.elements ?? []) if (to.elements.get(key) !== verdict) gone.push(key);
  for (const [key, verdict] of to.elements) {
    if (from?.elements.get(key) !== verdict) added.push(verdict ? `${key} : ${verdict}` : key);
  }
  return [
    ...(gone.length > 0 ? [`delete element ${set} { ${gone.join(", ")} }`] : []),
    ...(added.length > 0 ? [`add element ${set} { ${added.join(", ")} }`] : []),
  ];
}

function kindOf(type: string): string {
  return type.endsWith("verdict") ? "map" : "set";
}

function only<T>(these: Map<string, T>, others: Map<string, T>): [string, T][] {
  return [...these].filter(([name]) => !others.has(name));
}
