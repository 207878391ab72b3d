import type { Addon } from "../../addons/addon.ts";
import type { Problem } from "../../errors.ts";
import type { ClusterImage } from "../../image/image.ts";
import { layersNeeded } from "../../node/layers.ts";
import type { ClusterFile } from "../../spec/file.ts";
import type { ApiFacts } from "../observe/world.ts";
import { placeOfVersion } from "./upgrade.ts";

// Whether the image has the optional layers that the cluster needs.

/** Uninstalling a chart takes Helm too. */
export function usesHelm(addons: Addon[], api: ApiFacts | undefined): boolean {
  return addons.some(({ chart }) => chart) || !!api?.addons?.some((installed) => installed.release);
}

export function guardLayers({
  file,
  image,
  addons,
}: {
  file: ClusterFile;
  image: ClusterImage;
  addons: Addon[];
}): Problem[] {
  return Object.entries(layersNeeded(file.cluster, usesHelm(addons, undefined)))
    .filter(([name]) => !image.variants.every(({ layers }) => layers.some((layer) => layer.name === name)))
    .map(([name, user]) => ({
      message: `the image of ${image.kubernetes} has no ${name}, which ${user} needs`,
      hint: "build it again with this release's `garboard image build`.",
      at: placeOfVersion(file),
    }));
}
