import { refuse } from "../errors.ts";
import { formatList } from "../os/format.ts";
import { isControlPlane } from "../spec/cluster.ts";
import { guardEndpoint } from "./adopted.ts";
import { adviseOnKeys } from "./credentials.ts";
import { advise, guardRoster, refusedLogins } from "./guards.ts";
import { identify, successions } from "./identify.ts";
import type { ClusterPlan, Intent } from "./intent.ts";
import { adviseOnMembers } from "./membership.ts";
import { recordOf, saving } from "./plan-record.ts";
import { planRound } from "./plan-round.ts";
import { preflight } from "./preflight.ts";
import { guardStopping, planStopping } from "./restore.ts";
import { guardKeys } from "./state-guards.ts";
import { afterCopies, guardRestoredNodes } from "./take-over/restore.ts";
import { isReachable, label, type World } from "./world.ts";

/** Pure. Throws one error with every reason why the cluster cannot be made to match. */
export function planCluster(intent: Intent, world: World): ClusterPlan {
  const { file, image, record } = intent;
  const { cluster } = file;
  const { restore } = record;
  // A restored API lists the Nodes of another day.
  const api = restore ? undefined : world.api;
  const everyone = identify(cluster, record, world.members, api?.nodes);
  // A host that the state does not list was removed while it was off, and may have missed a rotation.
  refuse(
    guardKeys(
      record,
      intent.keys,
      everyone.nodes.filter((node) => (node.known ?? restore) && !node.known?.leaving),
    ),
    "bad-state",
  );
  const isRunning = record.founders.length > 0;
  const findings = everyone.nodes.filter(isReachable).map((node) => preflight({ cluster, image, node, isRunning }));
  refuse([
    ...everyone.problems,
    ...guardEndpoint(cluster, everyone),
    ...guardRoster(file, everyone, api),
    ...findings.flatMap(({ problems }) => problems),
    ...refusedLogins(everyone, world),
    ...(restore?.stopped === false ? guardStopping(record, restore, everyone, world) : []),
  ]);

  const waiting = successions(everyone);
  const roster = { ...everyone, nodes: everyone.nodes.filter((node) => !waiting.has(node)) };
  const common = {
    unreachable: roster.nodes.filter((node) => !isReachable(node)).map((node) => node.name),
    warnings: [
      ...everyone.warnings,
      ...findings.flatMap((f) => f.warnings),
      ...advise(file, record, everyone),
      ...adviseOnMembers(everyone),
      ...adviseOnKeys({ ...intent, cluster }),
    ],
  };
  if (restore?.stopped === false) {
    refuse(guardRestoredNodes(intent, roster, world.found));
    const next = {
      ...record,
      cluster,
      hosts: [...roster.nodes.map((node) => ({ ...recordOf(node), leaving: node.known?.leaving })), ...roster.leaving],
    };
    const { changes, steps } = planStopping(next, restore, everyone, world);
    return { ...common, changes, steps: saving(next, afterCopies(roster, steps)), servers: [], hasNextRound: true };
  }

  if (!roster.nodes.some(isControlPlane)) {
    const message =
      "the new control planes take the names or addresses of the old ones, which would all have to go first";
    refuse([
      { message, hint: "give one another name and address. If the old ones are lost, use `garboard etcd restore`." },
    ]);
  }
  const hasNextRound = waiting.size > 0 || intent.later.length > 0;
  const round = planRound(intent, roster, world, !hasNextRound && !intent.isIncomplete);
  for (const [node, hosts] of waiting) {
    const reason = `join as a ${node.role.replace("-", " ")} at ${node.nodeAddress}, once ${formatList([...new Set(hosts.map(label))])} is removed`;
    round.changes.push({ action: "add", subject: node.name, reasons: [reason] });
  }
  return { ...common, ...round, warnings: [...common.warnings, ...round.warnings], hasNextRound };
}
