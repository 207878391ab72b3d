import type { StepControl } from "../../engine/step.ts";
import type { MachineKeys } from "../../pki/machines.ts";
import type { Cloud, Survey } from "./cloud.ts";
import type { ResourceKind } from "./schema.ts";

/** `KIND/NAME`. */
export type Key = `${ResourceKind}/${string}`;

export function keyOf({ kind, name }: { kind: ResourceKind; name: string }): Key {
  return `${kind}/${name}`;
}

/** A resource as the file wants it. It is plain data, and names others by their keys. */
export interface Wanted<Spec = unknown> {
  kind: ResourceKind;
  name: string;
  /** The name or id of one that the user has made. */
  existing?: string | undefined;
  /** The server under which a plan shows it. */
  server?: string | undefined;
  /** It cannot be made without these. */
  needs: Key[];
  /** It is made after these, and does without one that is ignored and absent. */
  uses?: Key[] | undefined;
  spec: Spec;
}

/** A resource as the cloud has it. */
export interface Found<Raw = unknown> {
  kind: ResourceKind;
  id: string;
  name: string;
  isOurs: boolean;
  /** It is unmanaged, and does the job of the resource of this name. */
  standsIn?: boolean | undefined;
  /** The ids of what cannot be deleted before it. */
  refers: string[];
  raw: Raw;
}

export function ofKind<Raw>(found: Found[], kind: ResourceKind): Found<Raw>[] {
  return found.filter((one) => one.kind === kind) as Found<Raw>[];
}

/** For a kind that can carry the cluster's id only in its name. */
export function foundByName<Raw extends { name: string }>(
  kind: ResourceKind,
  id: string,
  raw: Raw,
  { owner }: Survey,
): Found<Raw> {
  const own = owner.withoutId(raw.name);
  return { kind, id, name: own ?? raw.name, isOurs: own !== undefined, refers: [], raw };
}

/** The resource behind each key, so far. */
export class Resources extends Map<Key, Found> {
  id(key: Key | undefined): string | undefined {
    return key && this.get(key)?.id;
  }

  ids(keys: Key[]): string[] {
    return keys.flatMap((key) => this.id(key) ?? []);
  }

  raw<Raw>(key: Key | undefined): Raw | undefined {
    return key && (this.get(key)?.raw as Raw | undefined);
  }
}

export interface Context {
  cloud: Cloud;
  resources: Resources;
  keys: MachineKeys;
  /** The ids of the flavors and images that the file names. */
  catalog: Record<"flavor" | "image", Map<string, string>>;
}

export interface Work extends Context {
  control: StepControl;
}

/** All that garboard knows of one kind of resource. */
export interface Kind<Spec, Raw> {
  /** All that the project can see, ours or not. */
  find(survey: Survey): Promise<Found<Raw>[]>;
  /** What a plan adds to "make it", from the punctuation on. */
  detail?(spec: Spec): string;
  /** For a kind that is a list. A plan shows a missing one as it differs from this, entry by entry. */
  empty?: Raw;
  /** The differences that `update` repairs, in words. */
  compare?(spec: Spec, raw: Raw, context: Context): string[];
  /** A difference that cannot be repaired in place. */
  conflict?(spec: Spec, raw: Raw, context: Context): string | undefined;
  /** One request creates and tags it, so that a crash cannot leave it untagged. */
  create(wanted: Wanted<Spec>, work: Work): Promise<Pick<Found<Raw>, "id" | "raw">>;
  update?(wanted: Wanted<Spec>, found: Found<Raw>, work: Work): Promise<void>;
  /** Absent for what goes with its parent. Resolves once it is gone. */
  remove?(found: Found<Raw>, work: Work): Promise<void>;
}

/** "its X is A, not B", if they differ. Lists are compared without regard to order. */
export function differs(what: string, has: unknown, wanted: unknown): string[] {
  const text = (value: unknown): string => [value ?? []].flat().map(String).sort().join(", ") || "none";
  return text(has) === text(wanted) ? [] : [`its ${what}: ${text(has)}, and should be ${text(wanted)}`];
}
