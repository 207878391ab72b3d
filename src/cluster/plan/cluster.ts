import { refuse } from "../../errors.ts";
import { formatList } from "../../os/format.ts";
import { isControlPlane } from "../../spec/cluster.ts";
import { advise, guardHostSet, refusedLogins } from "../checks/guards.ts";
import { preflight } from "../checks/preflight.ts";
import { guardKeys } from "../checks/state.ts";
import { identify, successions } from "../observe/identify.ts";
import { adviseOnMembers } from "../observe/membership.ts";
import { isReachable, label, type World } from "../observe/world.ts";
import { afterCopies, guardRestoredNodes } from "../take-over/restore.ts";
import { guardEndpoint } from "./adopted.ts";
import type { ClusterPlan, Intent } from "./intent.ts";
import { adviseOnKeys } from "./node/certificates.ts";
import { planPass } from "./pass.ts";
import { recordOf, saving } from "./record.ts";
import { guardStopping, planStopping } from "./restore.ts";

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
  const isRunning = record.initialMembers.length > 0;
  const findings = everyone.nodes.filter(isReachable).map((node) => preflight({ cluster, image, node, isRunning }));
  refuse([
    ...everyone.problems,
    ...guardEndpoint(intent.status, everyone),
    ...guardHostSet(file, everyone, api),
    ...findings.flatMap(({ problems }) => problems),
    ...refusedLogins(everyone, world),
    ...(restore?.stopped === false ? guardStopping(record, restore, everyone, world) : []),
  ]);

  const waiting = successions(everyone);
  const hostSet = { ...everyone, nodes: everyone.nodes.filter((node) => !waiting.has(node)) };
  const common = {
    unreachable: hostSet.nodes.filter((node) => !isReachable(node)).map((node) => node.name),
    warnings: [
      ...everyone.warnings,
      ...findings.flatMap((f) => f.warnings),
      ...advise(file, record, everyone),
      ...adviseOnMembers(everyone),
      ...adviseOnKeys({ ...intent, cluster }),
    ],
  };
  if (restore?.stopped === false) {
    refuse(guardRestoredNodes(intent, hostSet, world.found));
    const next = {
      ...record,
      cluster,
      status: intent.status,
      hosts: [
        ...hostSet.nodes.map((node) => ({ ...recordOf(node), leaving: node.known?.leaving })),
        ...hostSet.leaving,
      ],
    };
    const { changes, steps } = planStopping(next, restore, everyone, world);
    return { ...common, changes, steps: saving(next, afterCopies(hostSet, steps)), servers: [], hasNextPass: true };
  }

  if (!hostSet.nodes.some(isControlPlane)) {
    const message =
      "the new control planes take the names or addresses of the old ones, which would all have to go first";
    refuse([
      { message, hint: "give one another name and address. If the old ones are lost, use `garboard etcd restore`." },
    ]);
  }
  const hasNextPass = waiting.size > 0 || intent.later.length > 0;
  const round = planPass(intent, hostSet, world, !hasNextPass && !intent.isIncomplete);
  for (const [node, hosts] of waiting) {
    const reason = `join as a ${node.role.replace("-", " ")} at ${node.nodeAddress}, once ${formatList([...new Set(hosts.map(label))])} is removed`;
    round.changes.push({ action: "add", subject: node.name, reasons: [reason] });
  }
  return { ...common, ...round, warnings: [...common.warnings, ...round.warnings], hasNextPass };
}
