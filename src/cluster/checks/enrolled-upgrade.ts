import type { Problem } from "../../errors.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { controlPlanesBehind, type Enrolled } from "../observe/enrolled.ts";
import { needBundles } from "./enrolled.ts";

const ONE_MINOR = {
  message: "with enrolled control planes, an upgrade goes one minor version at a time",
  hint: "put the next one into the file.",
};

/** Only a bundle upgrades an enrolled control plane, so the cluster may get at most one minor version ahead of it. */
export function guardEnrolledUpgrade(
  cluster: Cluster,
  enrolled: Enrolled[],
  { from, next, last }: Record<"from" | "next" | "last", string>,
): Problem[] {
  return [
    ...needBundles(cluster, controlPlanesBehind(enrolled, from), `it must run ${from} before this upgrade`),
    ...(next !== last && controlPlanesBehind(enrolled, next).length > 0 ? [ONE_MINOR] : []),
  ];
}
