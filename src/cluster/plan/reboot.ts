import type { Change } from "../../engine/change.ts";
import { inOrder } from "../../engine/step.ts";
import { count, type Problem } from "../../errors.ts";
import { controllerOf, type Pod, podName, readyNames } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import { isControlPlane, isStacked } from "../../spec/cluster.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { hasHealthyEtcd } from "../observe/membership.ts";
import type { OwnWorld } from "../observe/observe.ts";
import { label } from "../observe/world.ts";
import { awaitReady, verifyServices } from "../steps/node.ts";
import { awaitComponents, awaitSpare, type Rebooting, rebootHost } from "../steps/reboot.ts";
import { drain, uncordon } from "../steps/remove.ts";
import { type ClusterStep, hostStep } from "../steps/runtime.ts";
import type { ClusterPlan } from "./intent.ts";

type World = Omit<OwnWorld, "client">;

export interface RebootTurn extends Rebooting {
  /** An earlier run told it to reboot, and it has gone down or come back since. */
  hasGone: boolean;
  /** An earlier run began its turn. */
  isBegun: boolean;
  /** Those that its drain would move. */
  pods: Pod[];
  note(stage: "begun" | "told" | "done"): Promise<void>;
}

/** `told` is the node that an interrupted run may have taken down. */
export function guardReboot(hosts: HostRecord[], told: string | undefined, world: World): Problem[] {
  const seen = new Set(world.hosts.map(({ name }) => name));
  const problems: Problem[] = hosts
    .filter(({ name }) => !seen.has(name) && name !== told)
    .map((host) => ({
      message: `${label(host)}: ${world.others[host.name]?.failure?.message ?? "it is not the node that the state names"}`,
      hint: "bring it back, or choose the others with --group or --node.",
    }));
  if (!world.api && told === undefined) {
    problems.push({ message: "no API server answers, so no node can be drained", hint: "run `garboard diagnose`." });
  }
  return problems;
}

function guardRebootQuorum({ cluster }: ClusterRecord, first: RebootTurn | undefined, { hosts }: World): Problem[] {
  const voters = hosts.find(({ facts }) => hasHealthyEtcd(facts))?.facts.installation?.members ?? [];
  if (!first || first.isBegun || first.host.role === "worker" || !isStacked(cluster) || voters.length < 3) return [];
  const isWell = ({ name }: HostRecord): boolean => hasHealthyEtcd(hosts.find((host) => host.name === name)?.facts);
  const down = first.planes.filter((plane) => plane.name !== first.host.name && !isWell(plane));
  if (voters.length - 1 - down.length > voters.length / 2) return [];
  const names = formatList(down.map(({ name }) => name));
  return [
    {
      message: `${label(first.host)}: etcd would lose its majority, because the member on ${names} is down`,
      hint: "repair that first, or reboot only workers, with --group.",
    },
  ];
}

/** Pure. One node at a time: an interrupted one, then control planes, then workers, and of each the ailing first. */
export function planReboot(
  record: ClusterRecord,
  unordered: RebootTurn[],
  world: World,
): ClusterPlan & { problems: Problem[] } {
  const { api, hosts } = world;
  const ready = readyNames(api?.nodes);
  const rank = ({ host, isBegun }: RebootTurn): number => {
    if (isBegun) return 0;
    if (host.role === "worker") return ready.has(host.name) ? 4 : 3;
    return hasHealthyEtcd(hosts.find(({ name }) => name === host.name)?.facts) ? 2 : 1;
  };
  const turns = unordered.toSorted((a, b) => rank(a) - rank(b));
  const planes = record.hosts.filter(isControlPlane);
  const isAlone = (api?.nodes ?? record.hosts).length === 1;
  const losesApi = planes.length < (isStacked(record.cluster) ? 3 : 2);

  const describe = ({ host, hasGone, pods }: RebootTurn): Change => {
    const bare = pods.filter((pod) => !controllerOf(pod)).map(podName);
    const moves = isAlone ? "reboot" : `drain and reboot (${count(pods.length, "pod")} to move)`;
    const lost = bare.length > 0 && !isAlone ? [`no controller will start these again: ${formatList(bare)}`] : [];
    return {
      action: "change",
      subject: host.name,
      reasons: hasGone ? ["finish its reboot"] : [moves, ...lost],
      effect: host.role === "control-plane" && losesApi ? "the API is away until it is back" : undefined,
    };
  };
  const hasKubeProxy = api?.systemObjects["kube-proxy"] !== undefined;
  return {
    problems: guardRebootQuorum(record, turns[0], world),
    changes: turns.map(describe),
    steps: inOrder(...turns.flatMap((turn) => stepsOf(turn, isAlone, hasKubeProxy))),
    warnings: [],
    unreachable: record.hosts.filter(({ name }) => !hosts.some((host) => host.name === name)).map(({ name }) => name),
    // The last to go down is asked first.
    servers: planes.toReversed(),
    hasNextPass: false,
  };
}

function stepsOf(turn: RebootTurn, isAlone: boolean, hasKubeProxy: boolean): ClusterStep[] {
  const { host, cluster } = turn;
  const isPlane = host.role === "control-plane";
  const note = (stage: "begun" | "told" | "done", title: string): ClusterStep =>
    hostStep(host, `reboot-${stage}`, title, () => turn.note(stage));
  const givingBack = (step: ClusterStep): ClusterStep => ({
    ...step,
    async recover(runtime, control) {
      await uncordon(host).run(runtime, control);
      return "it was not rebooted, and takes pods again.";
    },
  });
  const before = [
    isPlane && awaitSpare(turn, "spare"),
    note("begun", "note its turn"),
    !isAlone && givingBack(drain(host, true)),
    // A drain can take minutes.
    isPlane && !isAlone && givingBack(awaitSpare(turn, "still-spare")),
    note("told", "note the reboot"),
  ];
  return [
    ...(turn.hasGone ? [] : before),
    rebootHost(turn),
    isPlane && awaitComponents(turn),
    awaitReady(host, true),
    hasKubeProxy && !host.asFound && verifyServices(host, cluster),
    uncordon(host),
    note("done", "note that it is back"),
  ].filter((step) => step !== false);
}
