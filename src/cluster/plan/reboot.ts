import type { Change } from "../../engine/change.ts";
import { inOrder } from "../../engine/step.ts";
import { count, type Problem } from "../../errors.ts";
import { controllerOf, type Pod, podName, readyNames } from "../../kube/objects.ts";
import { formatList } from "../../os/format.ts";
import { hasDefault } from "../../spec/new-defaults.ts";
import { isEtcdHost, runsApiServer, runsStaticPods } from "../../spec/roles.ts";
import type { ClusterRecord, HostRecord } from "../../state/state.ts";
import { describeEmptyDirs } from "../checks/losses.ts";
import { guardRebootQuorum } from "../checks/reboot.ts";
import { holdsMember, servesExternalEtcd } from "../observe/etcd-members.ts";
import { hasHealthyEtcd } from "../observe/membership.ts";
import type { OwnHosts } from "../observe/world.ts";
import { withdrawEndpoints } from "../steps/endpoints.ts";
import { awaitReady, verifyServices } from "../steps/node.ts";
import { awaitDaemonPods } from "../steps/readiness.ts";
import { awaitComponents, awaitSpare, handOverLead, type Rebooting, rebootHost } from "../steps/reboot.ts";
import { drain, uncordon } from "../steps/remove.ts";
import { type ClusterStep, hostStep } from "../steps/runtime.ts";
import type { ClusterPlan } from "./intent.ts";

export interface NodeReboot extends Rebooting {
  /** An earlier run told it to reboot, and it has gone down or come back since. */
  hasGone: boolean;
  /** An earlier run began with this node. */
  isBegun: boolean;
  /** Those that its drain would move. */
  pods: Pod[];
  /** DaemonSets' pods that have an `emptyDir`, and are deleted to take them out of their Services. */
  daemonPodsWithData: Pod[];
  /** Those whose pods on it are to be ready again before the next node goes down. */
  daemonSets: string[];
  note(stage: "begun" | "told" | "done"): Promise<void>;
}

/** Pure. One node at a time: an interrupted one, then control planes and etcd hosts, then workers. The unhealthy go first. */
export function planReboot(
  record: ClusterRecord,
  unordered: NodeReboot[],
  world: OwnHosts,
): ClusterPlan & { problems: Problem[] } {
  const { api, hosts } = world;
  const ready = readyNames(api?.nodes);
  const factsOf = new Map(hosts.map(({ name, facts }) => [name, facts]));
  const isMember = (host: HostRecord): boolean => holdsMember(host, record);
  const rank = ({ host, isBegun }: NodeReboot): number => {
    if (isBegun) return 0;
    if (!runsStaticPods(host)) return ready.has(host.name) ? 4 : 3;
    const facts = factsOf.get(host.name);
    const isUp = isMember(host) ? hasHealthyEtcd(facts) : facts?.listening.tcp.includes(record.cluster.spec.api.port);
    return isUp ? 2 : 1;
  };
  const reboots = unordered.toSorted((a, b) => rank(a) - rank(b));
  const firstMember = reboots.find(({ host }) => isMember(host));
  const servers = record.hosts.filter(runsApiServer);
  const etcdHosts = new Set(record.hosts.filter(isEtcdHost).map(({ name }) => name));
  const nodes = api?.nodes.map(({ metadata }) => metadata) ?? record.hosts;
  const takingPods = nodes.filter(({ name }) => !etcdHosts.has(name)).length;
  // Its pods would have nowhere to go.
  const isAlone = (host: HostRecord): boolean => takingPods === 1 && !isEtcdHost(host);
  const memberCount = record.cluster.spec.etcd?.external?.endpoints.length ?? record.hosts.filter(isMember).length;
  const losesApi = (host: HostRecord): boolean =>
    (runsApiServer(host) && servers.length < 2) ||
    ((isMember(host) || servesExternalEtcd(host, record.cluster)) && memberCount < 3);

  const stopsInOrder = hasDefault(record, "gracefulShutdown");

  const describe = ({ host, hasGone, pods, daemonPodsWithData }: NodeReboot): Change => {
    const bare = pods.filter((pod) => !controllerOf(pod)).map(podName);
    // An orderly shutdown ends pods for good, as a drain does.
    const endsPods = !isAlone(host) || stopsInOrder;
    const moves = isAlone(host) ? "reboot" : `drain and reboot (${count(pods.length, "pod")} to move)`;
    const lost = bare.length > 0 && endsPods ? [`no controller will start these again: ${formatList(bare)}`] : [];
    const emptied = describeEmptyDirs([...(endsPods ? pods : []), ...(isAlone(host) ? [] : daemonPodsWithData)]);
    return {
      action: "change",
      subject: host.name,
      reasons: hasGone ? ["finish its reboot"] : [moves, ...lost, ...emptied],
      effect: losesApi(host) ? "the API is away until it is back" : undefined,
    };
  };
  const hasKubeProxy = api?.systemObjects["kube-proxy"] !== undefined;
  return {
    problems: firstMember && !reboots[0]?.isBegun ? guardRebootQuorum(record, firstMember.host, world) : [],
    changes: reboots.map(describe),
    steps: inOrder(
      ...reboots.flatMap((node) =>
        rebootNode(node, { isAlone: isAlone(node.host), isMember: isMember(node.host), hasKubeProxy, stopsInOrder }),
      ),
    ),
    warnings: [],
    unreachable: record.hosts.filter(({ name }) => !factsOf.has(name)).map(({ name }) => name),
    // The last to go down is asked first.
    servers: servers.toReversed(),
    hasNextPass: false,
  };
}

interface Circumstances {
  isAlone: boolean;
  isMember: boolean;
  hasKubeProxy: boolean;
  stopsInOrder: boolean;
}

function rebootNode(node: NodeReboot, { isAlone, isMember, hasKubeProxy, stopsInOrder }: Circumstances): ClusterStep[] {
  const { host, cluster } = node;
  const hasStaticPods = runsStaticPods(host);
  const mayBeNeeded = hasStaticPods || servesExternalEtcd(host, cluster);
  const note = (stage: "begun" | "told" | "done", title: string): ClusterStep =>
    hostStep(host, `reboot-${stage}`, title, () => node.note(stage));
  const orUncordon = (step: ClusterStep): ClusterStep => ({
    ...step,
    async recover(runtime, control) {
      await uncordon(host).run(runtime, control);
      return "it was not rebooted, and takes pods again.";
    },
  });
  const before = [
    mayBeNeeded && awaitSpare(node, "spare"),
    note("begun", "note that it is next"),
    !isAlone && orUncordon(drain(host, true)),
    // A drain can take minutes, in which another control plane or member may have failed.
    mayBeNeeded && !isAlone && orUncordon(awaitSpare(node, "still-spare")),
    isMember && orUncordon(handOverLead(host)),
    note("told", "note the reboot"),
    !isAlone && orUncordon(withdrawEndpoints(host, !stopsInOrder)),
  ];
  return [
    ...(node.hasGone ? [] : before),
    rebootHost(node),
    hasStaticPods && awaitComponents(node),
    awaitReady(host, true),
    hasKubeProxy && !host.asFound && verifyServices(host, cluster),
    node.daemonSets.length > 0 && awaitDaemonPods(host, node.daemonSets),
    uncordon(host),
    note("done", "note that it is back"),
  ].filter((step) => step !== false);
}
