import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { type Crash, containersOf, crashOf, describeCrash, logOf, podsOf, unprobedIn } from "../../kube/crashes.ts";
import { type Address, displayName, groupOf } from "../../kube/kinds.ts";
import { isFinished, isReady, type KubeObject, type Metadata, type Pod, podPath } from "../../kube/objects.ts";
import { countUnknownNodes, hasFailed, pendingOf, podProblemAmong } from "../../kube/readiness.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import type { AddonContext } from "./context.ts";
import { isJob, REQUESTS_AT_ONCE } from "./inventory.ts";

/** The kubelet restarts a container at once, then after 10, 20, 40 and 80 seconds more. */
const MOST_RESTARTS = 3;
/** The limit while another pod of the add-on, such as its database, is running but not ready yet. */
const MOST_RESTARTS_WHILE_OTHERS_START = 5;
/** Without a readiness probe, a container is ready until it crashes. So it must stay up for this many milliseconds. */
const STABLE_AFTER = { first: 4000, restarted: 10_000 };

/** Of the core kinds, only a pod is awaited: a claim may wait for its first user, and a Service for a load balancer. */
export function isAwaited(item: Address): boolean {
  return groupOf(item) !== "" || item.kind === "Pod";
}

interface Pending {
  item: Address;
  reason: string;
  pods: Pod[];
}

/** Fails as soon as it is clear that more time would not help. */
export async function awaitReady(context: AddonContext, items: Address[]): Promise<void> {
  const { api, control, runtime } = context;
  const watch = new PodWatch();
  const look = async (item: Address): Promise<Pending[]> => {
    const live = await api.get<KubeObject>(item.path);
    if (live ? hasFailed(live) : isJob(item) && (await jobHasFailed(context, item)))
      throw await failureOf(context, item);
    if (!live) return [];
    const reason = pendingOf(live, item.kind === "DaemonSet" ? await countUnknownNodes(api) : 0);
    const pods = await podsOf(api, live);
    if (reason) return [{ item, pods, reason: runtime.secrets.redact(podProblemAmong(pods) ?? reason) }];
    const isNew = !isJob(item) && pods.filter((pod) => watch.isUnstable(pod)).length > 0;
    return isNew ? [{ item, pods, reason: "its containers to stay up" }] : [];
  };
  let waiting = items.filter(isAwaited);
  const poll = async (): Promise<string | undefined> => {
    const pending = (await mapAtOnce(REQUESTS_AT_ONCE, waiting, look)).flat();
    waiting = pending.map(({ item }) => item);
    // A Job has its own limit on tries.
    const crash = watch.crashLoop(
      pending.flatMap(({ item, pods }) => pods.map((pod) => ({ pod, ofJob: isJob(item) }))),
    );
    if (crash) {
      const { item } = pending.find(({ pods }) => pods.includes(crash.pod)) as Pending;
      throw await crashError(context, `${displayName(item)} is in a crash loop`, crash);
    }
    const mostInformative = pending.find(({ pods }) => podProblemAmong(pods)) ?? pending[0];
    return mostInformative && `${displayName(mostInformative.item)}: ${mostInformative.reason}`;
  };
  await waitUntil(control, poll, 500);
}

/** Deletes crashed pods: the kubelet's back-off can last five minutes, whereas a new pod starts at once. */
export async function restartCrashed({ api }: AddonContext, items: Address[]): Promise<void> {
  for (const item of items.filter((one) => groupOf(one) === "apps")) {
    const live = await api.get<KubeObject>(item.path);
    for (const pod of live ? await podsOf(api, live) : []) {
      // These volumes would be deleted with the pod.
      const holdsData = pod.spec.volumes?.some((volume) => "emptyDir" in volume || "ephemeral" in volume);
      if (!crashOf(pod) || holdsData) continue;
      await api.delete(podPath(pod.metadata));
    }
  }
}

/** Counts only the restarts that happen while it watches. Earlier ones may have had a cause that is now fixed. */
export class PodWatch {
  private readonly baseline = new Map<string | undefined, number>();
  private readonly firstSeen = new Map<string, number>();

  /**
   * Whether the pod may yet crash: a container without a readiness probe has only just started, or one is restarting.
   */
  isUnstable(pod: Pod, now = Date.now()): boolean {
    const unprobed = unprobedIn(pod.spec);
    const young = containersOf(pod).filter(({ name, state, restartCount }) => {
      if (!unprobed.includes(name) || !state?.running) return false;
      const key = [pod.metadata.uid, name, restartCount].join();
      // The node's clock may be ahead of ours.
      const since = this.firstSeen.get(key) ?? Math.min(now, Date.parse(state.running.startedAt) + 1000);
      this.firstSeen.set(key, since);
      return now - since < (restartCount > 0 ? STABLE_AFTER.restarted : STABLE_AFTER.first);
    });
    // The workload's own status lags behind its pods'.
    const isBack = containersOf(pod).some(({ ready, restartCount }) => !ready && restartCount > 0);
    return young.length > 0 || (!isFinished(pod) && (isBack || crashOf(pod) !== undefined));
  }

  /** A container that keeps crashing, although no pod that it might depend on is still starting. */
  crashLoop(all: { pod: Pod; ofJob: boolean }[]): Crash | undefined {
    const restartsOf = (pod: Pod): number => containersOf(pod).reduce((sum, one) => sum + one.restartCount, 0);
    const unready = all.filter(({ pod }) => !isFinished(pod) && (!isReady(pod) || restartsOf(pod) > 0));
    const starting = all.filter(
      ({ pod, ofJob }) => !isFinished(pod) && (ofJob || (!isReady(pod) && restartsOf(pod) === 0 && !crashOf(pod))),
    );
    // An image may take any time to pull, and a volume to attach.
    const isFetching = starting.some(
      ({ pod }) => pod.spec.nodeName && containersOf(pod).every(({ state }) => state?.waiting),
    );
    const most = isFetching ? Infinity : starting.length > 0 ? MOST_RESTARTS_WHILE_OTHERS_START : MOST_RESTARTS;
    for (const { pod, ofJob } of unready) {
      const { uid } = pod.metadata;
      const crash = ofJob ? undefined : crashOf(pod);
      const isFresh = restartsOf(pod) > (this.baseline.get(uid) ?? Infinity);
      if (crash && isFresh && crash.container.restartCount >= most) return crash;
      if (!this.baseline.has(uid) || (crash && starting.length > 0)) this.baseline.set(uid, restartsOf(pod));
    }
    return undefined;
  }
}

/** A Job with a TTL may be deleted the moment it ends, but its events outlive it. */
async function jobHasFailed({ api }: AddonContext, { namespace, name }: Address): Promise<boolean> {
  type Event = { metadata: Metadata; reason: string };
  const fieldSelector = `involvedObject.kind=Job,involvedObject.name=${name}`;
  const events = await api.list<Event>(`/api/v1/namespaces/${namespace}/events`, { fieldSelector });
  const endings = events.filter(({ reason }) =>
    /^(Completed|\w+Exceeded|PodFailurePolicy|FailedIndexes)$/.test(reason),
  );
  // An event's name ends in its time, so the list is in order.
  return (endings.at(-1)?.reason ?? "Completed") !== "Completed";
}

/** For a Job or a Pod that has failed. */
export async function failureOf(context: AddonContext, item: Address): Promise<GarboardError> {
  const live = await context.api.get<KubeObject>(item.path);
  const crash = live && (await podsOf(context.api, live)).map(crashOf).findLast(Boolean);
  const message = `the ${displayName(item)} has failed`;
  return crash ? crashError(context, message, crash) : new GarboardError("failed", message, { hint: RUNS_AGAIN });
}

const RUNS_AGAIN = "fix the cause and apply again, which starts it again.";

async function crashError({ api, runtime }: AddonContext, what: string, crash: Crash): Promise<GarboardError> {
  const log = await logOf(api, crash);
  return new GarboardError("failed", runtime.secrets.redact(`${what}: ${describeCrash(crash)}`), {
    log: log && runtime.secrets.redact(log),
    hint: RUNS_AGAIN,
  });
}
