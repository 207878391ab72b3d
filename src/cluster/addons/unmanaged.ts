import { isDeepStrictEqual } from "node:util";
import type { Addon } from "../../addons/addon.ts";
import { type ChartFiles, chartFiles, givenValues, mapIn, mergeValues } from "../../addons/chart-tree.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import { sendApply, withoutServerFields } from "../../kube/apply/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import { displayName, Kinds } from "../../kube/kinds.ts";
import type { KubeObject, Metadata } from "../../kube/objects.ts";
import { MASK } from "../../masking.ts";
import { dig, isRecord } from "../../os/data.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { masked, maskedValue } from "../../spec/masked.ts";
import { type Inventory, isJob, keyOf, managerOf, REQUESTS_AT_ONCE } from "./inventory.ts";
import { isManaged, type ReleaseRecord, type Revision, releaseHistory, revisionsOf } from "./releases.ts";

// Compares an add-on with an unmanaged Helm release or unmanaged objects of the same names. It changes nothing.

/** One field's value, masked if it is secret. */
export interface FieldValue {
  path: string[];
  value: unknown;
  isSecret: boolean;
}

export interface UnmanagedObject {
  label: string;
  /** The live values that the add-on would replace. */
  replaced: FieldValue[];
  /** Only Kubernetes, kubeadm or garboard have written to it. */
  isStock: boolean;
  /** The chart has a hook of this name, so Helm would delete the object. */
  isHook?: boolean | undefined;
}

export interface UnmanagedRelease {
  /** How its chart differs from the add-on's. */
  otherChart?: { what: string; version?: string | undefined } | undefined;
  /** Its values that the add-on does not give. */
  lost: FieldValue[];
  /** The names of the values that the add-on gives otherwise. */
  changed: string[];
  /** An upgrade would have nothing to do. */
  isCurrent: boolean;
}

export interface Unmanaged {
  name: string;
  release?: UnmanagedRelease | undefined;
  objects: UnmanagedObject[];
}

const STOCK_MANAGERS =
  /^(kubeadm|kube-apiserver|kube-controller-manager|kubelet|clusterrole-aggregation-controller|garboard(-.+)?)$/;
const BOOKKEEPING =
  /^(status|metadata\.(managedFields|generation|resourceVersion|labels\.app\.kubernetes\.io\/managed-by|annotations\.(kubectl|deployment|deprecated)\..*))$/;

/** The paths at which `next` changes or drops a value of `now`. Additions lose nothing, and are left out. */
function* differences(now: unknown, next: unknown, path: string[] = []): Generator<string[]> {
  if (BOOKKEEPING.test(path.join(".")) || isDeepStrictEqual(now, next)) return;
  if (isRecord(now) && (isRecord(next) || next === undefined)) {
    for (const [key, value] of Object.entries(now)) yield* differences(value, dig(next, key), [...path, key]);
  } else if (Array.isArray(now) && Array.isArray(next) && [...now, ...next].every((one) => dig(one, "name"))) {
    for (const [i, one] of now.entries()) {
      const same = next.find((other) => isDeepStrictEqual(other, one)) ?? next.find(({ name }) => name === one.name);
      yield* same ? differences(one, same, [...path, String(i)]) : [[...path, String(i)]];
    }
  } else yield path;
}

function valueAt(value: unknown, path: string[]): unknown {
  return path.reduce((inner, key) => dig(inner, Array.isArray(inner) ? Number(key) : key), value);
}

/** Compares with a server-side dry run, so that defaults and other spellings of a value do not count as differences. */
export async function compareObject(
  api: KubeClient,
  kinds: Kinds,
  fieldManager: string,
  object: KubeObject,
  namespace: string,
): Promise<UnmanagedObject | undefined> {
  const address = await kinds.locate(object, namespace);
  const live = address && (await api.get<KubeObject>(address.path));
  if (!live) return undefined;
  const reply = await sendApply(api, object, address, { fieldManager, dryRun: true });
  // If the dry run is refused, as for an immutable field, the fields that the manifest sets are compared as written.
  const isSet = (path: string[]): boolean =>
    valueAt(object, path) !== undefined ||
    (object.kind === "Secret" && dig(object, "stringData", path[1] ?? "") !== undefined);
  const paths =
    reply.status < 300
      ? [...differences(live, JSON.parse(reply.body))]
      : [...differences(live, withoutServerFields(object, address))].filter(isSet);
  const shown = masked(live);
  const replaced = paths.map((path) => {
    const value = valueAt(shown, path) ?? MASK;
    return { path, value, isSecret: !isDeepStrictEqual(value, valueAt(live, path)) };
  });
  const writers = (live.metadata.managedFields ?? []).filter(({ subresource }) => subresource !== "status");
  const isStock = writers.length > 0 && writers.every(({ manager = "" }) => STOCK_MANAGERS.test(manager));
  return { label: displayName(address), replaced, isStock };
}

/** What Helm adds to each object of a release, and looks for before it writes to one. */
export function helmOwnership({ name, namespace }: Addon): Pick<Metadata, "labels" | "annotations"> {
  return {
    labels: { "app.kubernetes.io/managed-by": "Helm" },
    annotations: { "meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace },
  };
}

export function withHelmOwnership(object: KubeObject, addon: Addon): KubeObject {
  return mergeValues(object, { metadata: helmOwnership(addon) }) as KubeObject;
}

/** Lists are compared whole, as Helm merges them. */
function* leaves(value: unknown, path: string[] = []): Generator<[string[], unknown]> {
  if (!isRecord(value)) yield [path, value];
  else for (const [key, inner] of Object.entries(value)) yield* leaves(inner, [...path, key]);
}

/** The values of a revision that `given` neither repeats nor sets otherwise, and that are not the chart's defaults. */
export function lostValues({ config = {}, chart }: ReleaseRecord, given: Record<string, unknown>): FieldValue[] {
  const isSet = (path: string[]): boolean =>
    dig(given, ...path) !== undefined ||
    path.some(
      (_, i) => i > 0 && dig(given, ...path.slice(0, i)) !== undefined && !isRecord(dig(given, ...path.slice(0, i))),
    );
  return [...leaves(config ?? {})]
    .filter(([path, value]) => !isSet(path) && !isDeepStrictEqual(value, dig(chart?.values, ...path)))
    .map(([path, real]) => {
      const value = maskedValue(path.join("."), real);
      return { path, value, isSecret: !isDeepStrictEqual(value, real) };
    });
}

function compareCharts({ chart }: ReleaseRecord, files: ChartFiles): UnmanagedRelease["otherChart"] {
  const { name, version } = chart?.metadata ?? {};
  const own = mapIn(files, "Chart.yaml");
  const what = `the chart ${name} ${version}`;
  if (name !== String(own.name)) return { what };
  // An unquoted 1.10 has been read as a number.
  if (version !== own.version && Number(version) !== own.version) return { what, version };
  const templates = chart?.templates ?? [];
  const edited = templates.find((one) => files.get(one.name)?.toString("base64") !== (one.data ?? ""));
  const added = [...files.keys()].find(
    (file) => /^templates\/[^.]/.test(file) && !templates.some((one) => one.name === file),
  );
  const defaults = mapIn(files, "values.yaml");
  const isOther = ([path, value]: [string[], unknown]): boolean =>
    dig(defaults, ...path) !== undefined && !isDeepStrictEqual(value, dig(defaults, ...path));
  const file = edited?.name ?? added ?? ([...leaves(chart?.values ?? {})].some(isOther) && "values.yaml");
  return file ? { what: `${what}, but with another ${file}` } : undefined;
}

async function compareRelease(api: KubeClient, addon: Addon, revisions: Revision[]): Promise<Unmanaged> {
  const { name, namespace } = addon;
  const latest = revisions.at(-1) as Revision;
  const { stored } = revisions.findLast((one) => one.stored.info.status === "deployed") ?? latest;
  const given = givenValues(addon);
  const had = (path: string[]): unknown => {
    const value = dig(stored.config, ...path);
    return value === undefined ? dig(stored.chart?.values, ...path) : value;
  };
  const changed = [...leaves(given)]
    .filter(([path, value]) => !isDeepStrictEqual(value, had(path)))
    .map(([path]) => path.join("."));
  const kinds = new Kinds(api);
  const rendered = renderedObjects(stored.manifest ?? "")
    .filter((one) => !isJob(one))
    .map((one) => withHelmOwnership(one, addon));
  const compared = await mapAtOnce(REQUESTS_AT_ONCE, rendered, (one) =>
    compareObject(api, kinds, "helm", one, namespace),
  );
  const objects = compared.flatMap((one) => (one?.replaced.length ? [one] : []));
  const otherChart = compareCharts(stored, await chartFiles(addon));
  const lost = lostValues(stored, given);
  const isWhole = latest.stored.info.status === "deployed" && compared.every(Boolean);
  const isCurrent = isWhole && !otherChart && lost.length + changed.length + objects.length === 0;
  return { name, release: { otherChart, lost, changed, isCurrent }, objects };
}

/** Undefined if the add-on would take nothing over. */
export async function findUnmanaged(
  api: KubeClient,
  addon: Addon,
  inventories: Inventory[],
): Promise<Unmanaged | undefined> {
  const { name, namespace, chart, objects = [] } = addon;
  if (chart) {
    const old = inventories.find((one) => one.name === name);
    if (isManaged(await releaseHistory(api, name, namespace), old)) return undefined;
    const revisions = await revisionsOf(api, name, namespace);
    return revisions.length > 0 ? compareRelease(api, addon, revisions) : undefined;
  }
  const listed = new Set(inventories.flatMap(({ items }) => items.map(keyOf)));
  const isListed = ({ apiVersion, kind, metadata }: KubeObject): boolean =>
    [metadata.namespace || namespace, undefined].some((one) =>
      listed.has(keyOf({ apiVersion, kind, name: metadata.name, namespace: one })),
    );
  const kinds = new Kinds(api);
  const compared = await mapAtOnce(
    REQUESTS_AT_ONCE,
    objects.filter((object) => !isListed(object)),
    (object) => compareObject(api, kinds, managerOf({ name }), object, namespace),
  );
  const found = compared.filter((one) => one !== undefined);
  return found.length > 0 ? { name, objects: found } : undefined;
}
