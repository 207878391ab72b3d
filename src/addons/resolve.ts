import { basename } from "node:path";
import { GarboardError, type Location } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import type { ImageStore } from "../image/store.ts";
import { dig } from "../os/data.ts";
import { formatList } from "../os/format.ts";
import { PARTS } from "../platform/index.ts";
import { lookAlike, sourcesIn } from "../spec/addon-values.ts";
import { type AddonEntry, type ChartLock, hasContent, rangeOf } from "../spec/addons.ts";
import { readChannel, suits } from "../spec/channel.ts";
import type { ClusterFile } from "../spec/file.ts";
import type { Status } from "../spec/status.ts";
import { type Addon, isSameVersion, readAddonLayer } from "./addon.ts";
import { chartFiles, mapIn } from "./chart-tree.ts";
import { ADDON_DEFAULTS, adjust, loadAddon, readText } from "./load.ts";
import { sortByNeeds } from "./order.ts";
import { readSecretValues } from "./secret-values.ts";

export interface WantedAddon extends Addon {
  /** Such as "the image". */
  origin: string;
  /** Set if the file gives its version as a range. */
  lock?: ChartLock | undefined;
  /** It waits for these as for its `needs`, but a change in them is no change of its own. */
  follows?: string[];
}

export interface Resolving {
  status?: Status;
  /** By add-on: the versions that ranges keep standing for. */
  charts?: Record<string, ChartLock> | undefined;
  /** Told of each secret value. */
  remember?: (secret: string) => unknown;
}

export function locksOf(addons: WantedAddon[]): Record<string, ChartLock> | undefined {
  const locks = addons.flatMap(({ name, lock }) => (lock ? [[name, lock] as const] : []));
  return locks.length > 0 ? Object.fromEntries(locks) : undefined;
}

/** A range is resolved again only when it is rewritten, or is for another chart. */
async function loadLocked(imageStore: ImageStore, entry: AddonEntry, known: ChartLock | undefined): Promise<Addon> {
  const { version: range = "" } = entry;
  if (!rangeOf(range)) return loadAddon(imageStore, entry);
  const chart = basename(entry.chart ?? "");
  const version = known?.chart === chart && known.range === range ? known.version : range;
  const addon = await loadAddon(imageStore, { ...entry, version });
  return Object.assign(addon, { lock: { chart, range, version: addon.version ?? "" } });
}

export function nothingToAdjust(name: string, known: string[], at: Location): GarboardError {
  return new GarboardError("invalid-file", `there is no add-on ${name} to adjust`, {
    at,
    hint: `give it \`manifests\` or a \`chart\`${known.length > 0 ? `, or name one of ${formatList(known, 10)}` : ""}.`,
  });
}

/** The add-ons that a cluster should have. The file's replace the channels', which replace the platform's and the image's. */
export async function resolveAddons(
  imageStore: ImageStore,
  file: ClusterFile,
  image: ClusterImage,
  { status = {}, charts, remember = () => {} }: Resolving = {},
): Promise<WantedAddon[]> {
  const { addons: entries = [], channels = [] } = file.cluster.spec;
  const candidates = new Map<string, { origin: string; load(): Promise<Addon> }>();
  for (const layer of image.variants[0]?.layers.filter(({ isAddon }) => isAddon) ?? []) {
    const addon = await readAddonLayer(layer);
    candidates.set(addon.name, { origin: "the image", load: async () => addon });
  }
  for (const { field, addon: name, content } of PARTS.filter((part) => part.isWanted({ ...file, status, image }))) {
    const inImage = await candidates.get(name)?.load();
    const input = { cluster: file.cluster, status, image, inImage, at: file.locate("platform", field) };
    const load = async (): Promise<Addon> => ({ name, ...ADDON_DEFAULTS, ...(await content(input)) });
    candidates.set(name, { origin: `platform.${field}`, load });
  }
  const versionOf = (name: string): string | undefined => entries.find((entry) => entry.name === name)?.version;
  for (const place of channels) {
    const channel = readChannel(await readText(imageStore, place), place);
    for (const name of new Set(channel.entries.map((entry) => entry.name))) {
      const origin = `the channel ${channel.name}`;
      const releases = channel.entries.filter((entry) => entry.name === name && suits(entry, image.kubernetes));
      const entry = releases.find(({ version }) => isSameVersion(versionOf(name), version)) ?? releases[0];
      const load = async (): Promise<Addon> => {
        if (entry) return loadAddon(imageStore, entry);
        const message = `${origin} has no version of ${name} for Kubernetes ${image.kubernetes}`;
        const hint = `add one to the channel, or do without: list {name: ${name}, enabled: false} in \`addons\`.`;
        throw new GarboardError("invalid-file", message, { at: file.locate("channels"), hint });
      };
      candidates.set(name, { origin, load });
    }
  }

  for (const [i, entry] of entries.entries()) {
    const { name, version } = entry;
    const candidate = candidates.get(name);
    const adjusted = async (): Promise<Addon> => {
      if (!candidate) throw nothingToAdjust(name, [...candidates.keys()], file.locate("addons", i));
      const addon = await candidate.load();
      if (!version || isSameVersion(addon.version, version)) return adjust(imageStore, addon, entry);
      const message = `${candidate.origin} has no ${name} ${version} for Kubernetes ${image.kubernetes}`;
      const hint = `take \`version\` out${addon.version ? `, or write ${addon.version}` : ""}.`;
      throw new GarboardError("invalid-file", message, { at: file.locate("addons", i, "version"), hint });
    };
    if (entry.enabled === false && (candidate || hasContent(entry))) candidates.delete(name);
    else if (hasContent(entry))
      candidates.set(name, { origin: "the file", load: () => loadLocked(imageStore, entry, charts?.[name]) });
    else candidates.set(name, { origin: candidate?.origin ?? "", load: adjusted });
  }
  const all = await Promise.all(
    [...candidates.values()].map(async ({ origin, load }) => ({ ...(await load()), origin })),
  );
  const enabled = all.filter((addon) => addon.enabled);
  for (const [i, { name, overwrite, secretValues }] of entries.entries()) {
    const addon = enabled.find((one) => one.name === name);
    if (!addon) continue;
    await refuseLookAlikes(file, i, addon);
    const secrets = secretValues && (await readSecretValues(file, i, remember));
    Object.assign(addon, { overwrite, secrets, secretPaths: secrets && sourcesIn(secretValues).map(([path]) => path) });
  }
  return sortByNeeds(enabled, file.locate("addons"), true);
}

/** Whatever a variable is called, `{env: NAME}` is a mistake where the chart expects text. */
async function refuseLookAlikes(file: ClusterFile, index: number, addon: Addon): Promise<void> {
  const sources = sourcesIn(file.cluster.spec.addons?.[index]?.values);
  const defaults = sources.length > 0 ? mapIn(await chartFiles(addon), "values.yaml") : {};
  for (const [path, source] of sources) {
    if (typeof dig(defaults, ...path) !== "string") continue;
    const { message, hint } = lookAlike(path, source);
    throw new GarboardError("invalid-file", message, { hint, at: file.locate("addons", index, "values", ...path) });
  }
}
