import { resolveAddons, type WantedAddon } from "../addons/resolve.ts";
import { layersNeeded } from "../cluster/plan-cargo.ts";
import { wayTo } from "../cluster/upgrade.ts";
import type { Depot } from "../image/depot.ts";
import type { ClusterImage } from "../image/image.ts";
import { stockImage } from "../image/stock.ts";
import { findImage } from "../image/transfer.ts";
import type { ClusterFile } from "../spec/load.ts";
import { minorOf } from "../spec/versions.ts";
import type { ClusterRecord } from "../state/ledger.ts";
import { withDepot } from "./depot.ts";
import type { Session } from "./session.ts";

// Finds the cluster images and the add-ons that a file names.

function fetching<T>(session: Session, { cluster }: ClusterFile, use: (depot: Depot) => Promise<T>): Promise<T> {
  const { options, signal, emit, secrets } = session;
  return withDepot({ ...options, signal, onEvent: emit }, { ...cluster.spec, secrets }, use);
}

function imageAt(session: Session, file: ClusterFile, place: string, verify: boolean): Promise<ClusterImage> {
  return fetching(session, file, (depot) => findImage(depot, place, verify));
}

function stock(session: Session, file: ClusterFile, kubernetes: string, verify: boolean): Promise<ClusterImage> {
  const { cluster } = file;
  const { source, architectures, versions, addons = [], channels = [] } = cluster.spec;
  const needs = Object.keys(layersNeeded(cluster, channels.length > 0 || addons.some(({ chart }) => chart)));
  return fetching(session, file, (depot) =>
    stockImage(depot, { kubernetes, source, architectures, versions, verify, needs }),
  );
}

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
  const hasRun = record.founders.length > 0 && !record.restore;
  return hasRun ? wayTo(file, record, image, between) : [image];
}

export function addonsFor(session: Session, file: ClusterFile, image: ClusterImage): Promise<WantedAddon[]> {
  return fetching(session, file, (depot) => resolveAddons(depot, file, image, (secret) => session.secrets.add(secret)));
}
