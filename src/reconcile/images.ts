import { resolveAddons, type WantedAddon } from "../addons/resolve.ts";
import { upgradePath } from "../cluster/checks/upgrade.ts";
import type { World } from "../cluster/observe/world.ts";
import { onlyExtras, requireOffered } from "../image/extras.ts";
import type { ClusterImage } from "../image/image.ts";
import { sourceOfImage, stockImage } from "../image/stock.ts";
import type { ImageStore } from "../image/store.ts";
import { lackedBy, supplementImage } from "../image/supplements.ts";
import { findImage } from "../image/transfer.ts";
import { readImageKeys, requireSignature } from "../image/trust.ts";
import { agentLayers } from "../node/layers.ts";
import { providerOf } from "../providers/lookup.ts";
import type { ClusterFile } from "../spec/file.ts";
import { extrasOf } from "../spec/platform.ts";
import { type Sourced, sourceOf } from "../spec/sources.ts";
import type { SpecAndStatus } from "../spec/status.ts";
import { minorOf } from "../spec/versions.ts";
import type { ClusterRecord } from "../state/state.ts";
import { withImageStore } from "./image-store.ts";
import type { Session } from "./session.ts";
import { settleSource, withSource } from "./source.ts";

// Finds the cluster images and the add-ons that a file names.

function fetching<T>(
  session: Session,
  { cluster }: Pick<ClusterFile, "cluster">,
  use: (imageStore: ImageStore) => Promise<T>,
): Promise<T> {
  const { options, signal, emit, secrets } = session;
  return withImageStore({ ...options, signal, onEvent: emit }, { ...cluster.spec, secrets }, use);
}

/** Every image that a file names comes through here, so none gets past its `imageKeys`. */
async function imageAt(session: Session, file: ClusterFile, place: string, verify: boolean): Promise<ClusterImage> {
  const { imageKeys } = file.cluster.spec;
  const keys = imageKeys && (await readImageKeys(imageKeys, (index) => file.locate("imageKeys", index)));
  return fetching(session, file, async (imageStore) => {
    const image = await findImage(imageStore, place, verify);
    if (keys) await requireSignature(imageStore, place, image, keys, file.locate("imageKeys"));
    return onlyExtras(image, extrasOf(file.cluster.spec));
  });
}

function stock(session: Session, file: ClusterFile, kubernetes: string, verify: boolean): Promise<ClusterImage> {
  const { architectures, versions } = file.cluster.spec;
  const [source, at] = [sourceOf(file.cluster.spec), file.locate("kubernetes")];
  const extras = extrasOf(file.cluster.spec);
  requireOffered(source, extras, file.locate("platform", "metrics"));
  const { fillCache } = providerOf(file.cluster);
  const { folders, options } = session;
  // Only a run that verifies its image goes on to make machines.
  const alongside =
    verify && fillCache ? (signal: AbortSignal) => fillCache(folders.cache, signal, options.onProgress) : undefined;
  const wanted = { kubernetes, source, architectures, versions, extras, verify, at, alongside };
  return fetching(session, file, (imageStore) => stockImage(imageStore, { ...wanted, acceptsEarlier: true }));
}

/** The file with its source settled, and its image. `former` has the cluster's source, unless the cluster is new. */
export async function settleImage(
  session: Session,
  given: ClusterFile,
  former: Sourced | undefined,
  record: Pick<ClusterRecord, "kubernetes" | "upgrade"> | undefined,
  verify: boolean,
): Promise<{ file: ClusterFile; image: ClusterImage }> {
  if (!given.cluster.spec.image) {
    const file = settleSource(given, former);
    return { file, image: await imageFor(session, file, record, verify) };
  }
  const image = await imageFor(session, given, record, verify);
  // The cluster keeps its image's source if the file later names a version in its place.
  return { file: withSource(given, sourceOfImage(image) === "upstream" ? "upstream" : undefined), image };
}

/** For a file whose source is settled. */
export function imageFor(
  session: Session,
  file: ClusterFile,
  record: Pick<ClusterRecord, "kubernetes" | "upgrade"> | undefined,
  verify: boolean,
): Promise<ClusterImage> {
  const { image, kubernetes = "" } = file.cluster.spec;
  if (image) return imageAt(session, file, image, verify);
  // A version without a patch must not move a running cluster when a newer patch comes out.
  const settled = [record?.upgrade?.kubernetes, record?.kubernetes].find((known) =>
    known?.startsWith(`${kubernetes}.`),
  );
  return stock(session, file, settled ?? kubernetes, verify);
}

/**
 * The image with the layers that the agent needs, even if it was built without them. With a `world`, only its hosts'
 * architectures count, since another one may need a download.
 */
export async function withSupplements(
  session: Session,
  subject: SpecAndStatus,
  image: ClusterImage,
  world?: World,
): Promise<ClusterImage> {
  const names = lackedBy(image.variants, agentLayers(subject));
  if (names.length === 0) return image;
  const architectures = world
    ? world.members.flatMap(({ facts }) => facts?.architecture ?? [])
    : image.variants.map(({ architecture }) => architecture);
  return fetching(session, subject, (imageStore) => supplementImage(imageStore, image, names, architectures));
}

/** One image for each minor version from the cluster's own to that of `image`, which comes last. */
export async function imagesOnTheWay(
  session: Session,
  file: ClusterFile,
  record: ClusterRecord,
  image: ClusterImage,
  verify: boolean,
): Promise<ClusterImage[]> {
  const { spec } = file.cluster;
  const between = async (minor: string): Promise<ClusterImage | undefined> => {
    for (const place of spec.upgrade?.via ?? []) {
      const { kubernetes } = await imageAt(session, file, place, false);
      if (minorOf(kubernetes) === minorOf(minor)) return imageAt(session, file, place, verify);
    }
    const begun = record.upgrade?.kubernetes.startsWith(`${minor}.`) ? record.upgrade.kubernetes : minor;
    return spec.image ? undefined : stock(session, file, begun, verify);
  };
  const hasRun = record.initialMembers.length > 0 && !record.restore;
  return hasRun ? upgradePath(file, record, image, between) : [image];
}

export function addonsFor(
  session: Session,
  file: ClusterFile,
  image: ClusterImage,
  { status, charts }: Pick<ClusterRecord, "status" | "charts">,
): Promise<WantedAddon[]> {
  return fetching(session, file, (imageStore) =>
    resolveAddons(imageStore, file, image, { status, charts, remember: (secret) => session.secrets.add(secret) }),
  );
}
