import { isDeepStrictEqual } from "node:util";
import type { KubeObject } from "../kube/objects.ts";
import { dig, isRecord } from "../os/data.ts";
import { LABEL } from "./names.ts";
import { type Facts, isOwn, nameOf } from "./observe.ts";
import type { Placement, PlacementSpec } from "./placement.ts";
import { secretValue } from "./settings.ts";
import { claimsOf } from "./tokens.ts";

// How a cluster differs from what it should hold.

/** What a server or a webhook has added does not count. */
function holds(live: unknown, wanted: unknown): boolean {
  if (Array.isArray(wanted)) return Array.isArray(live) && wanted.every((item) => live.some((one) => holds(one, item)));
  if (!isRecord(wanted)) return live === wanted;
  return isRecord(live) && Object.entries(wanted).every(([key, value]) => holds(live[key], value));
}

/** The standard kinds and properties may be there already, from another tool. They are used as they are. */
function isBorrowed(live: KubeObject, federation: string): boolean {
  return ["CustomResourceDefinition", "ClusterProperty"].includes(live.kind) && !isOwn(live, federation);
}

export function outdated({ objects }: Facts, wanted: readonly KubeObject[], federation: string): KubeObject[] {
  return wanted.filter((object) => {
    const live = objects.get(nameOf(object));
    if (!live || isBorrowed(live, federation)) return !live;
    const isWider = ["rules", "subjects"].some((key) => !isDeepStrictEqual(live[key], object[key]));
    const fields = live.metadata.managedFields?.find(({ manager }) => manager === "garboard")?.fieldsV1;
    const labels = Object.keys(dig(fields, "f:metadata", "f:labels") ?? {}).map((key) => key.slice("f:".length));
    return (
      isWider || !holds(live, object) || labels.some((key) => key && !Object.hasOwn(object.metadata.labels ?? {}, key))
    );
  });
}

export function surplus({ objects }: Facts, wanted: readonly string[], federation: string): KubeObject[] {
  return [...objects.values()].filter((object) => isOwn(object, federation) && !wanted.includes(nameOf(object)));
}

/** Whether the token in a controller's Secret still opens a cluster. */
export function isUsable(secret: KubeObject | undefined, account: KubeObject | undefined, now: number): boolean {
  const claims = claimsOf(secretValue(secret, "token"));
  return claims.expires > now + 60_000 && account !== undefined && claims.account === account.metadata.uid;
}

/** The names of the file's placements that are missing or differ, and of those that it no longer lists. */
export function comparePlacements(
  live: readonly Placement[],
  wanted: Map<string, PlacementSpec>,
): { add: string[]; change: string[]; remove: string[] } {
  const isListed = ({ metadata }: Placement): boolean => metadata.labels?.[LABEL.fromFile] === "true";
  const stored = new Map(live.map((placement) => [placement.metadata.name, placement]));
  const differs = ([name, spec]: [string, PlacementSpec]): boolean => {
    const found = stored.get(name);
    return !!found && !(isListed(found) && isDeepStrictEqual(found.spec, JSON.parse(JSON.stringify(spec))));
  };
  return {
    add: [...wanted.keys()].filter((name) => !stored.has(name)),
    change: [...wanted].filter(differs).map(([name]) => name),
    remove: live.filter((one) => isListed(one) && !wanted.has(one.metadata.name)).map(({ metadata }) => metadata.name),
  };
}
