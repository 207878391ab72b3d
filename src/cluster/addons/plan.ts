import type { Addon } from "../../addons/addon.ts";
import type { WantedAddon } from "../../addons/resolve.ts";
import type { Change, Diff } from "../../engine/change.ts";
import { after } from "../../engine/step.ts";
import { count } from "../../errors.ts";
import { dataKindOf } from "../../kube/apply/index.ts";
import { displayName } from "../../kube/kinds.ts";
import { formatList } from "../../os/format.ts";
import type { Prunable } from "../../spec/schema.ts";
import type { HostRecord } from "../../state/state.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import { applyAddon, losesRelease, recordWait } from "./apply.ts";
import { objectsInUse } from "./crds.ts";
import { inventoryDigest, objectDigest } from "./digests.ts";
import { type InstalledAddon, type InventoryEntry, matches } from "./inventory.ts";
import type { Preview } from "./preview/types.ts";
import { pruneAddon, whyKept } from "./prune.ts";
import { describeTakeOver } from "./take-over.ts";
import type { Unmanaged } from "./unmanaged.ts";

export interface AddonIntent {
  /** Sorted so that each comes after those that it needs. */
  wanted: WantedAddon[];
  /** Undefined if no API server answers. */
  installed: InstalledAddon[] | undefined;
  /** What they would take over. Undefined if that is not known. */
  unmanaged?: Unmanaged[] | undefined;
  /** What those that are due would do, where that was found out. */
  previews?: Preview[] | undefined;
  isNew: boolean;
  allowed: readonly Prunable[];
  hosts: HostRecord[];
}

type Wanted = Omit<InventoryEntry, "path">;

/** Only the API knows which kinds have no namespace, so each is given one here. */
function objectsOf({ objects = [], namespace }: Addon, key: string | undefined): Wanted[] {
  return objects.map((object) => {
    const { apiVersion, kind, metadata } = object;
    return {
      apiVersion,
      kind,
      name: metadata.name,
      namespace: metadata.namespace || namespace,
      digest: objectDigest(object, key),
    };
  });
}

function listed(verb: string, labels: string[]): string[] {
  return labels.length > 0 ? [`${verb} ${formatList(labels, 8)}`] : [];
}

/** Pure. Nothing is pruned before every add-on is applied, so an object can move from one to another. */
export function planAddons({ wanted, installed, unmanaged, previews = [], isNew, allowed, hosts }: AddonIntent): {
  changes: Change[];
  steps: ClusterStep[];
} {
  const find = (name: string): InstalledAddon | undefined => installed?.find((one) => one.name === name);
  const contents = new Map(wanted.map((addon) => [addon, objectsOf(addon, find(addon.name)?.key)]));
  const previewOf = (name: string): Preview | undefined => previews.find((one) => one.name === name);
  const staying = wanted.flatMap((addon): Wanted[] => {
    const old = find(addon.name);
    if (!addon.chart) return contents.get(addon) ?? [];
    return previewOf(addon.name)?.objects ?? (old ? objectsInUse(old) : []);
  });
  const pruning = (items: InventoryEntry[]): string[] => describePruning(items, allowed, staying, true);

  const changes: Change[] = [];
  const applies = new Map<string, ClusterStep>();
  const pruned: string[] = [];
  const blockers = new Map<string, ClusterStep[]>();
  for (const addon of wanted) {
    const old = find(addon.name);
    const isSame = old?.digest === inventoryDigest(addon, old?.key);
    const isDue = !old || !isSame || old.drift.length > 0;
    const earlier = [...addon.needs, ...(addon.follows ?? [])];
    const needs = [...new Set(earlier.flatMap((name) => blockers.get(name) ?? []))];
    // An inventory without `wait` needs it recorded only once something is not ready.
    const waits = old?.wait ?? (old?.faults?.length ? true : addon.wait);
    const action = isDue
      ? applyAddon(addon, hosts, { isNew, isCompared: !!unmanaged })
      : waits !== addon.wait && recordWait(addon);
    const step = action ? after(action, ...needs) : undefined;
    // An add-on without a step passes its own dependencies on to those that need it.
    blockers.set(addon.name, step ? [step] : needs);
    if (step) applies.set(addon.name, step);
    const objects = contents.get(addon) ?? [];
    const dropped =
      old?.items.filter((item) =>
        addon.chart ? item.isStale || item.digest : !objects.some((one) => matches(item, one)),
      ) ?? [];
    if (!step && dropped.length === 0) continue;
    const taken = unmanaged?.find(({ name }) => name === addon.name);
    if (old || taken?.release || (!installed && !isNew)) pruned.push(addon.name);
    const preview = previewOf(addon.name);
    const update = old && !isSame ? describeUpdate(addon, old, preview) : [];
    if (old && !isSame && !preview?.objects) update.push(...estimateUpdate(addon, objects, old, allowed));
    const reasons = old
      ? [...update, ...describeDrift(old)]
      : taken?.release
        ? []
        : [describeNew(addon, installed !== undefined || isNew)];
    if (step && !isDue) reasons.push(`note \`wait: ${addon.wait}\``);
    if (taken) reasons.push(...describeTakeOver(addon, taken));
    if (preview?.objects) reasons.push(...preview.notes, ...describePruning(preview.dropped, allowed, staying, false));
    else reasons.push(...pruning(dropped));
    const diffs = preview ? diffsOf(preview, (item) => !whyKept(item, allowed, staying)) : [];
    // A new cluster gets nothing but new objects, and the reason has their number.
    const shown = isNew && !addon.chart ? diffs.filter(({ lines }) => lines.length > 0) : diffs;
    const subject = `addon/${addon.name}`;
    changes.push({ action: old ? "change" : "add", subject, reasons, ...(shown.length > 0 && { diffs: shown }) });
  }

  const leaving = installed?.filter(({ name }) => !wanted.some((addon) => addon.name === name)) ?? [];
  const names = leaving.map(({ name }) => name);
  for (const { name, release, items } of leaving) {
    const reasons = release?.isFound
      ? [
          "stop managing its Helm release, which stays: garboard did not install it",
          ...pruning(items.filter(({ isStale }) => isStale)),
        ]
      : [release ? "uninstall its Helm release" : "remove it", ...pruning(items)];
    changes.push({ action: "remove", subject: `addon/${name}`, reasons });
  }
  const order = [...pruned.toReversed(), ...removalOrder(leaving)];
  const prunes = order.map((name) => pruneAddon(name, names, allowed, hosts));
  // Pruning starts once every add-on is applied, and is serial, so that an add-on outlives those that need it.
  const steps = prunes.map((step, i) => after(step, ...(i > 0 ? [prunes[i - 1]] : applies.values())));
  return { changes, steps: [...applies.values(), ...steps] };
}

/** Dependents come before the add-ons that they need. */
function removalOrder(leaving: InstalledAddon[]): string[] {
  const order: string[] = [];
  for (let rest = leaving; rest.length > 0; ) {
    const next =
      rest.find(({ name }) => !rest.some(({ needs }) => needs.includes(name))) ?? (rest[0] as InstalledAddon);
    order.push(next.name);
    rest = rest.filter((one) => one !== next);
  }
  return order;
}

function diffsOf({ diffs, objects = [], dropped }: Preview, isDeleted: (item: InventoryEntry) => boolean): Diff[] {
  const deleted = dropped.filter(isDeleted).map(displayName);
  const ofObjects = objects.flatMap(({ diff }) => diff ?? []);
  return [
    ...diffs.filter(({ path }) => !deleted.includes(path)),
    ...ofObjects.filter(({ action }) => action !== "hook"),
    ...deleted.map((path): Diff => ({ path, action: "remove", lines: [] })),
    ...ofObjects.filter(({ action }) => action === "hook"),
  ];
}

/** What becomes of objects that an add-on has dropped. Unless it `listsAll`, the diffs name the ordinary deletions. */
function describePruning(
  items: InventoryEntry[],
  allowed: readonly Prunable[],
  staying: Wanted[],
  listsAll: boolean,
): string[] {
  const outcomes = items.map((item) => ({ item, why: whyKept(item, allowed, staying) }));
  const deleted = outcomes.flatMap(({ item, why }) => (why ? [] : item));
  return [
    ...deleted.filter(dataKindOf).map((item) => `delete ${displayName(item)}, and all that it holds`),
    ...listed("delete", deleted.filter((item) => listsAll && !dataKindOf(item)).map(displayName)),
    ...outcomes.flatMap(({ item, why }) => (why ? `keep ${displayName(item)}: ${why}` : [])),
  ];
}

function describeNew({ version, origin, chart, objects = [], namespace }: WantedAddon, isAbsent: boolean): string {
  const what = chart ? `a Helm chart in ${namespace}` : count(objects.length, "object");
  return `${isAbsent ? "install" : "once the API answers, apply"} ${version ? `${version} ` : ""}from ${origin}: ${what}`;
}

function describeDrift({ drift }: InstalledAddon): string[] {
  return drift.length > 8 ? [...drift.slice(0, 8), `and ${drift.length - 8} more`] : drift;
}

function describeUpdate(addon: WantedAddon, old: InstalledAddon, preview: Preview | undefined): string[] {
  const [was, now] = preview?.versions ?? [];
  const [from, to] =
    was && now && was.version !== now.version ? [was.version, now.version] : [old.version, addon.version];
  const versions = from === to ? [] : [`${from ?? "no version"} to ${to ?? "no version"}, from ${addon.origin}`];
  const retry = old.failure ? `try again: ${old.failure.message}` : "finish an interrupted change";
  const headlines = [...(old.digest ? [] : [retry]), ...versions];
  const isOtherApp = was?.appVersion && now?.appVersion && was.appVersion !== now.appVersion;
  return [
    ...(headlines.length > 0 ? headlines : [`update from ${addon.origin}`]),
    ...(isOtherApp ? [`its application goes from ${was.appVersion} to ${now.appVersion}`] : []),
    ...(losesRelease(addon, old)
      ? [`${old.release?.isFound ? "leave" : "first uninstall"} its Helm release in ${old.release?.namespace}`]
      : []),
  ];
}

/** What the digests tell, where there was no dry run. */
function estimateUpdate(addon: Addon, objects: Wanted[], old: InstalledAddon, allowed: readonly Prunable[]): string[] {
  const also = allowed.length > 0 ? `, also ${allowed.join(" and ")}` : "";
  if (addon.chart) return [`Helm upgrades it, and what the chart drops is deleted${also}`];
  const pairs = objects.map((object) => ({ object, item: old.items.find((item) => matches(item, object)) }));
  const added = pairs.flatMap(({ object, item }) => (item ? [] : `${object.kind} ${object.name}`));
  const updated = pairs.flatMap(({ object, item }) => (item && item.digest !== object.digest ? displayName(item) : []));
  return [...listed("add", added), ...listed("update", updated)];
}
