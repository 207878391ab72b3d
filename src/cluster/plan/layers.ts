import type { Addon } from "../../addons/addon.ts";
import type { WantedAddon } from "../../addons/resolve.ts";
import type { Change } from "../../engine/change.ts";
import { after } from "../../engine/step.ts";
import { count, type Problem, refuse } from "../../errors.ts";
import type { ClusterImage } from "../../image/image.ts";
import { formatList } from "../../os/format.ts";
import { type Cluster, isControlPlane, ownRegistry } from "../../spec/cluster.ts";
import type { ClusterFile } from "../../spec/load.ts";
import type { HostRecord } from "../../state/state.ts";
import { planAddons } from "../addons/plan.ts";
import type { AddonFacts } from "../addons/survey.ts";
import { guardTakeOver } from "../addons/take-over.ts";
import { placeOfVersion } from "../checks/upgrade.ts";
import type { ApiFacts } from "../observe/world.ts";
import { release } from "../steps/layers.ts";
import type { ClusterStep } from "../steps/runtime.ts";
import type { NodePlan } from "./node/context.ts";

// The end of a plan: add-ons, and letting go of what the image has dropped.

/** Also to uninstall a chart. */
export function usesHelm(addons: Addon[], api: ApiFacts | undefined): boolean {
  return addons.some(({ chart }) => chart) || !!api?.addons?.some((installed) => installed.release);
}

/** The optional layers that a cluster needs, each with what needs it. */
export function layersNeeded(cluster: Cluster, hasCharts: boolean): Record<string, string> {
  return {
    ...(cluster.spec.api.virtualIP && { keepalived: "api.virtualIP" }),
    ...(ownRegistry(cluster) && { registry: "`registry`" }),
    ...(hasCharts && { helm: "a chart" }),
  };
}

interface Cargo {
  file: ClusterFile;
  image: ClusterImage;
  addons: WantedAddon[];
}

export function guardLayers({ file, image, addons }: Cargo): Problem[] {
  return Object.entries(layersNeeded(file.cluster, usesHelm(addons, undefined)))
    .filter(([name]) => !image.variants.every(({ layers }) => layers.some((layer) => layer.name === name)))
    .map(([name, user]) => ({
      message: `the image of ${image.kubernetes} has no ${name}, which ${user} needs`,
      hint: "build it again with this release's `garboard image build`.",
      at: placeOfVersion(file),
    }));
}

function guardForeign(file: ClusterFile, addon: Addon, foreign: AddonFacts["foreign"]): Problem[] {
  const taken = foreign?.find(({ name }) => name === addon.name);
  if (!taken) return [];
  const index = file.cluster.spec.addons?.findIndex(({ name }) => name === addon.name) ?? -1;
  const at = index < 0 ? file.locate("addons") : file.locate("addons", index);
  return guardTakeOver(addon, taken).map((problem) => ({ ...problem, at }));
}

interface Pass {
  nodes: NodePlan[];
  surplus: Map<HostRecord, string[]>;
  api: ApiFacts | undefined;
  isNew: boolean;
  /** Earlier rounds only announce the add-ons: their images may lack what the last one has. */
  isLast: boolean;
}

export function planLayersAndAddons({ file, addons }: Cargo, round: Pass): { changes: Change[]; steps: ClusterStep[] } {
  const { nodes, surplus, api, isNew, isLast } = round;
  const hosts = nodes.map(({ node }) => node).filter(isControlPlane);
  const allowed = file.cluster.spec.prune ?? [];
  const { addons: installed, foreign }: AddonFacts = api ?? {};
  refuse(addons.flatMap((addon) => guardForeign(file, addon, foreign)));
  const { changes, steps } = planAddons({ wanted: addons, installed, foreign, isNew, allowed, hosts });
  if (!isLast) return { changes, steps: [] };
  // Until the add-ons are current, their old pods may need the old images.
  const releases = [...surplus].map(([host, names]) => after(release(host, names), ...steps));
  for (const [host, names] of surplus) {
    const layers = names.filter((name) => !name.startsWith("sha256:"));
    const seeds = names.length - layers.length;
    const reasons = [
      ...(layers.length > 0 ? [`let go of ${formatList(layers)}`] : []),
      ...(seeds > 0 ? [`drop ${count(seeds, "image")} from its registry`] : []),
    ];
    changes.push({ action: "change", subject: host.name, reasons });
  }
  return { changes, steps: [...steps, ...releases] };
}
