import { virtualIp } from "../../node/components/virtual-ip.ts";
import { releaseVirtualIp } from "../steps/install.ts";
import type { NodePlan } from "./node/context.ts";
import type { RemovalPlan } from "./remove.ts";
import type { Schedule } from "./schedule.ts";

// VRRP goes by unicast, so a keepalived that the holder of the virtual IP does not list hears nothing, and takes the
// address too. These rules come after all others, and give way to them: two holders are better than no repair.

export function orderVirtualIp(plan: Schedule, removals: RemovalPlan[]): void {
  startLast(plan);
  releaseFirst(plan, removals);
}

/** A keepalived that is not running starts once those that are have their new peers. */
function startLast(plan: Schedule): void {
  const isRunning = ({ node, isJoining }: NodePlan): boolean =>
    !isJoining && node.facts.activeUnits.includes(virtualIp.unit);
  const restarts = plan.of(plan.controlPlanes.filter(isRunning), "virtual-ip");
  for (const start of plan.of(plan.controlPlanes, "virtual-ip").filter((step) => !restarts.includes(step))) {
    plan.hold(start).until(restarts.filter((restart) => !plan.waitsFor(restart, start)));
  }
}

/** Control planes that leave stand in for the others until the first of those stops listing them. */
function releaseFirst(plan: Schedule, removals: RemovalPlan[]): void {
  const changes = plan.of(plan.controlPlanes, "virtual-ip");
  for (const removal of removals.filter(({ runsKeepalived }) => runsKeepalived)) {
    const reset = plan.of([removal], "reset");
    const first = changes.find((step) => !plan.waitsFor(step, changes));
    if (!first || plan.waitsFor(first, reset)) continue;
    const release = plan.add({ ...releaseVirtualIp(removal.node), needs: first.needs });
    plan.hold(changes, reset).until(release);
  }
}
