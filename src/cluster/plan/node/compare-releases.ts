import type { Facts } from "../../../host/facts.ts";
import { releaseIn } from "../../../image/format.ts";
import type { Variant } from "../../../image/image.ts";
import { containerdOf, type NodeObject } from "../../../kube/objects.ts";
import { plainVersion } from "../../../spec/versions.ts";
import { type NodeDiff, sumUp } from "./difference.ts";

/** Names the releases of containerd and runc that a node changes from and to. Both come in one layer. */
export function withRuntimeReleases(
  diff: NodeDiff,
  variant: Variant,
  { installation }: Facts,
  live: NodeObject | null | undefined,
): NodeDiff {
  if (!diff.layers.copied.some(({ name }) => name === "containerd")) return diff;
  const running = { containerd: live && containerdOf(live), runc: installation?.versions.runc };
  const moves = Object.entries(running).flatMap(([name, version]) => {
    const [from, to] = [plainVersion(version ?? ""), releaseIn(variant, name)];
    return from && to && from !== to ? { reason: `${name} ${from} to ${to}` } : [];
  });
  return sumUp({ ...diff, differences: [...moves, ...diff.differences] });
}
