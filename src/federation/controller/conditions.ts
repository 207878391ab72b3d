import type { Condition } from "../../kube/objects.ts";

/** The condition with its time, which is the old one's unless its status has changed. */
export function withTransitionTime(condition: Condition, before: readonly Condition[] | undefined): Condition {
  const same = before?.find(({ type, status }) => type === condition.type && status === condition.status);
  return {
    ...condition,
    lastTransitionTime: same?.lastTransitionTime ?? new Date().toISOString().replace(/\.\d+/, ""),
  };
}
