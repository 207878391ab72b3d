import { posix } from "node:path";
import { dig } from "../os/data.ts";

export interface Flag {
  name: string;
  value: string;
}

export function listAt(settings: unknown, ...path: string[]): unknown[] {
  return [dig(settings, ...path) ?? []].flat();
}

export function flagsAt(settings: unknown, ...path: string[]): Flag[] {
  return listAt(settings, ...path).map((item) => ({
    name: String(dig(item, "name")),
    value: String(dig(item, "value") ?? ""),
  }));
}

export function flagValue({ flags }: { flags: Flag[] }, name: string): string | undefined {
  return flags.findLast((flag) => flag.name === name)?.value;
}

/** The absolute paths in settings' values, of which one may hold several. */
export function pathsIn(values: string[]): string[] {
  const all = values.flatMap((value) => [value, ...value.split(/[,:=]/)]);
  return all.filter((value) => /^\/[^/]/.test(value)).map((value) => posix.resolve(value));
}
