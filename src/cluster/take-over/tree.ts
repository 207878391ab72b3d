import { parse } from "yaml";
import { dig, isRecord } from "../../os/data.ts";
import type { Settings } from "../../spec/kubeadm-documents.ts";
import { masked } from "../../spec/masked.ts";

// Compares settings by value. A list that Kubernetes merges by a key is held as a map, whose keys are in brackets.

const MERGE_KEYS: Record<string, string> = {
  containers: "name",
  initContainers: "name",
  env: "name",
  volumes: "name",
  volumeMounts: "mountPath",
  volumeDevices: "devicePath",
  ports: "containerPort",
  hostAliases: "ip",
  imagePullSecrets: "name",
};

function isItem(key: string | undefined): boolean {
  return key?.startsWith("[") ?? false;
}

/** Undefined unless the text is a map. The parser's own error would quote the text, which may hold a secret. */
export function readMap(text: string | undefined): Settings | undefined {
  try {
    const value: unknown = parse(text ?? "", { version: "1.1", logLevel: "error", uniqueKeys: false });
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function toTree(settings: Settings): Settings {
  const convert = ([key, value]: [string, unknown]): [string, unknown] => {
    const by = dig(MERGE_KEYS, key) as string | undefined;
    if (!by || !Array.isArray(value) || !value.every(isRecord)) return [key, isRecord(value) ? toTree(value) : value];
    const items = value.map((item) => [`[${item[by]}]`, item.$patch === "delete" ? null : toTree(item)]);
    return [key, Object.fromEntries(items)];
  };
  return Object.fromEntries(Object.entries(settings).map(convert));
}

export function fromTree(tree: Settings): Settings {
  const convert = ([key, value]: [string, unknown]): [string, unknown] => {
    if (!isRecord(value)) return [key, value];
    const by = dig(MERGE_KEYS, key) as string | undefined;
    if (!by || !Object.keys(value).every(isItem)) return [key, fromTree(value)];
    const items = Object.entries(value).map(([id, item]) => ({
      [by]: by === "containerPort" ? Number(id.slice(1, -1)) : id.slice(1, -1),
      ...(isRecord(item) ? fromTree(item) : { $patch: "delete" }),
    }));
    return [key, items];
  };
  return Object.fromEntries(Object.entries(tree).map(convert));
}

/** As a merge patch does: maps merge, null removes, and anything else replaces. */
export function patched(tree: unknown, ...patches: Settings[]): Settings {
  const result = { ...(isRecord(tree) ? tree : {}) };
  for (const [key, value] of patches.flatMap((patch) => Object.entries(patch))) {
    if (value === null || value === undefined) delete result[key];
    else result[key] = isRecord(value) ? patched(result[key], value) : value;
  }
  return result;
}

/** The merge patch that turns one value into another. */
function patchBetween(from: unknown, to: unknown): unknown {
  if (!isRecord(from) || !isRecord(to)) return to ?? null;
  const keys = Object.keys({ ...from, ...to }).filter((key) => !isSame(from[key], to[key]));
  return Object.fromEntries(keys.map((key) => [key, patchBetween(from[key], to[key])]));
}

const SECONDS: Record<string, number> = { h: 3600, m: 60, s: 1, ms: 0.001 };

/** Go writes 5m as 5m0s. */
function canonical(value: unknown): string {
  const text = String(value);
  if (!/^(\d+(ms|[hms]))+$/.test(text)) return text;
  const parts = [...text.matchAll(/(\d+)(ms|[hms])/g)];
  return `${parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (SECONDS[unit] ?? 0), 0)}s`;
}

export function isSame(a: unknown, b: unknown): boolean {
  if (isRecord(a) && isRecord(b)) return Object.keys({ ...a, ...b }).every((key) => isSame(a[key], b[key]));
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, i) => isSame(item, b[i]));
  const [x, y] = [a ?? undefined, b ?? undefined];
  const isScalar = (value: unknown): boolean => value !== undefined && typeof value !== "object";
  return isScalar(x) && isScalar(y) ? canonical(x) === canonical(y) : x === y;
}

export function nested(path: readonly string[], value: unknown): Settings {
  return path.reduceRight((inner, key) => ({ [key]: inner }), value) as Settings;
}

export interface Edit {
  path: string[];
  now: unknown;
  next: unknown;
  /** The patch that would keep it. */
  patch: Settings;
}

/**
 * A three-way comparison. Returns what `live` has of its own, being unlike every one of `stock`, and `next` lacks.
 * A list's item counts as one setting, unless it is `main`.
 */
export function lostEdits(live: Settings, stock: Settings[], next: Settings, main?: string): Edit[] {
  const visit = (path: string[]): Edit[] => {
    const [now, after] = [dig(live, ...path), dig(next, ...path)];
    if (isSame(now, after) || stock.some((one) => isSame(now, dig(one, ...path)))) return [];
    const isWhole = isItem(path.at(-1)) && !(path.at(-1) === `[${main}]` && path.at(-2) === "containers");
    const [inner, innerAfter] = [now ?? {}, after ?? {}];
    // A map that was removed whole, such as a probe, is one setting.
    const isRemoved = now === undefined && !Object.keys(innerAfter).some(isItem);
    if (isWhole || isRemoved || !isRecord(inner) || !isRecord(innerAfter))
      return [{ path, now, next: after, patch: nested(path, patchBetween(after, now)) }];
    return Object.keys({ ...inner, ...innerAfter }).flatMap((key) => visit([...path, key]));
  };
  return visit([]);
}

export function nameOf(path: string[]): string {
  return path.map((key, i) => (i === 0 || isItem(key) ? key : `.${key}`)).join("");
}

/** Masked by the names that lead to it. */
export function shown(path: string[], value: unknown): unknown {
  if (value === undefined) return value;
  return dig(toTree(masked(fromTree(nested(path, value)))), ...path) ?? "********";
}
