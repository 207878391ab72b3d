import { dig, isRecord } from "../../os/data.ts";
import { maskedValue } from "../../spec/masked.ts";
import { reservedFlag, type StaticPod } from "../../spec/overrides.ts";
import type { Loss } from "./loss.ts";
import { isSame } from "./tree.ts";

/** Each flag's values, in order. Words that belong to no flag are under the empty name. */
export type Flags = Map<string, string[]>;

export function parseFlags(words: string[]): Flags {
  const flags: Flags = new Map();
  for (let i = 0; i < words.length; i++) {
    const word = words[i] ?? "";
    const [, name = "", written] = /^--?(\w[\w.-]*)(?:=(.*))?$/s.exec(word) ?? [];
    const takesNext = name !== "" && written === undefined && words[i + 1]?.startsWith("-") === false;
    const value = name === "" ? word : (written ?? (takesNext ? String(words[++i]) : "true"));
    flags.set(name, [...(flags.get(name) ?? []).filter((earlier) => earlier !== value), value]);
  }
  return flags;
}

/** kubeadm's `extraArgs`, in either version's shape, as it writes them: sorted. */
export function extraWords(extraArgs: unknown): string[] {
  const pairs = isRecord(extraArgs)
    ? Object.entries(extraArgs)
    : [extraArgs ?? []].flat().map((flag) => [dig(flag, "name"), dig(flag, "value")]);
  return pairs.map(([name, value]) => `--${name}=${value ?? ""}`).sort();
}

/** Without these, what etcd holds cannot be found or read. */
const VITAL = ["encryption-provider-config", "etcd-prefix", "data-dir", "wal-dir"];

export function lostFlags(
  component: StaticPod | "kubelet",
  live: Flags,
  next: Flags,
  isStock: (name: string, values: string[] | undefined) => boolean,
): Loss[] {
  return [...new Set([...live.keys(), ...next.keys()])].flatMap((name): Loss[] => {
    const values = live.get(name);
    if (isSame(values, next.get(name)) || isStock(name, values)) return [];
    const show = (all: string[] | undefined): unknown => all?.map((value) => maskedValue(name, value)).join(" and ");
    const advice = reservedFlag(component, name);
    const canStay = values !== undefined && name !== "" && advice === undefined;
    return [
      {
        name: `${component} ${name === "" ? "arguments" : `--${name}`}`,
        now: show(values),
        next: show(next.get(name)),
        cure: canStay ? { kind: "flag", component, name, values } : undefined,
        advice: advice === "remove it." ? undefined : advice,
        isVital: values !== undefined && VITAL.includes(name),
      },
    ];
  });
}
