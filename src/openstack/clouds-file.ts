import { access, constants } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { GarboardError, type Location, type Problem } from "../errors.ts";
import { isRecord } from "../os/data.ts";
import { invalid } from "../spec/document.ts";
import { type Path, parseDocuments, readSource, type SourceDocument } from "../spec/yaml.ts";

export type Environment = Record<string, string | undefined>;

/** A value, and the place in a file or the variable that it came from. */
export interface Setting {
  name: string;
  value: string | Setting[] | Settings;
  at?: Location | undefined;
}

export type Settings = Map<string, Setting>;

export interface CloudsFile {
  path: string;
  settings: Settings;
}

export function homeOf(env: Environment): string {
  return env.HOME || homedir();
}

/** The first readable file of this name, in the folders that the `openstack` command searches. */
export async function findFile(name: string, env: Environment, first?: string): Promise<CloudsFile | undefined> {
  const shared = [
    env.XDG_CONFIG_HOME,
    join(homeOf(env), ".config"),
    env.XDG_CONFIG_DIRS?.split(":")[0] || "/etc/xdg",
    "/etc",
  ];
  const folders = [".", ...shared.flatMap((folder) => (folder ? join(folder, "openstack") : []))];
  const paths = folders.flatMap((folder) => ["yaml", "yml", "json"].map((end) => resolve(folder, `${name}.${end}`)));
  for (const path of first ? [first, ...paths] : paths) {
    const isReadable = await access(path, constants.R_OK).then(
      () => true,
      () => false,
    );
    if (isReadable) return { path, settings: parse(await readSource(path), path) };
  }
  return undefined;
}

function parse(text: string, file: string): Settings {
  const problems: Problem[] = [];
  const [document, second] = parseDocuments(text, file, problems);
  if (problems.length > 0) throw invalid(file, problems);
  if (second) {
    throw new GarboardError("invalid-file", "this is a second document", {
      at: second.locate([]),
      hint: "put all clouds under one `clouds`.",
    });
  }
  return mapOf(document && toSetting(document, document.value, []));
}

function toSetting(document: SourceDocument, value: unknown, path: Path): Setting {
  const place = {
    name: String(path.findLast((key) => typeof key === "string") ?? "the file"),
    at: document.locate(path),
  };
  if (Array.isArray(value)) {
    return { ...place, value: value.map((item, index) => toSetting(document, item ?? "", [...path, index])) };
  }
  if (!isRecord(value)) return { ...place, value: String(value) };
  const entries = Object.entries(value).filter(([, inner]) => inner !== null);
  return { ...place, value: new Map(entries.map(([key, inner]) => [key, toSetting(document, inner, [...path, key])])) };
}

/** `fault` follows the setting's name. Neither it nor `hint` may quote a value that could be a secret. */
export function wrong({ name, at }: Setting, fault: string, hint: string): GarboardError {
  return new GarboardError(at ? "invalid-file" : "invalid-option", `${name} ${fault}`, { at, hint });
}

export function mapOf(setting: Setting | undefined): Settings {
  if (!setting) return new Map();
  if (setting.value instanceof Map) return setting.value;
  throw wrong(setting, "must be a map", "write `key: value` lines, indented under it.");
}

export function textOf(setting: Setting | undefined): string | undefined {
  if (!setting) return undefined;
  if (typeof setting.value === "string") return setting.value || undefined;
  throw wrong(setting, "must be text", "put quotes around the value.");
}

/** Later layers win, and maps are merged key by key. */
export function merge(...layers: Settings[]): Settings {
  const merged: Settings = new Map();
  for (const [key, setting] of layers.flatMap((layer) => [...layer])) {
    const under = merged.get(key);
    const { value } = setting;
    merged.set(
      key,
      under?.value instanceof Map && value instanceof Map ? { ...under, value: merge(under.value, value) } : setting,
    );
  }
  return merged;
}
