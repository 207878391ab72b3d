import { waitUntil } from "../../engine/retry.ts";
import { GarboardError } from "../../errors.ts";
import { type Crash, containersOf, crashOf, describeCrash, logOf, podsOf, unprobedIn } from "../../kube/crashes.ts";
import { type Address, groupOf } from "../../kube/kinds.ts";
import { isFinished, isReady, type KubeObject, type Metadata, type Pod } from "../../kube/objects.ts";
import { countSilentNodes, hasFailed, pendingOf, troubleAmong } from "../../kube/readiness.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import type { Work } from "./helm.ts";
import { isOneOff, labelOf, REQUESTS_AT_ONCE } from "./inventory.ts";

/** The kubelet restarts a container at once, then after 10, 20, 40 and 80 seconds more. */
const MOST_RESTARTS = 3;
/** While another pod of the add-on, such as its database, runs and is not ready yet. */
const MOST_RESTARTS_WHILE_OTHERS_START = 5;
/** Without a readiness probe, a container is ready for as long as it takes to crash. Milliseconds. */
const SETTLING = { first: 4000, restarted: 10_000 };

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
export async function awaitReady(work: Work, items: Address[]): Promise<void> {
  const { api, control, runtime } = work;
  const watch = new PodWatch();
  const look = async (item: Address): Promise<Pending[]> => {
    const live = await api.get<KubeObject>(item.path);
    if (live ? hasFailed(live) : isOneOff(item) && (await endedBadly(work, item))) throw await failureOf(work, item);
    if (!live) return [];
    const reason = pendingOf(live, item.kind === "DaemonSet" ? await countSilentNodes(api) : 0);
    const pods = await podsOf(api, live);
    if (reason) return [{ item, pods, reason: runtime.secrets.redact(troubleAmong(pods) ?? reason) }];
    const isNew = !isOneOff(item) && pods.filter((pod) => watch.isUnproven(pod)).length > 0;
    return isNew ? [{ item, pods, reason: "its containers to stay up" }] : [];
  };
  let waiting = items.filter(isAwaited);
  const round = async (): Promise<string | undefined> => {
    const pending = (await mapAtOnce(REQUESTS_AT_ONCE, waiting, look)).flat();
    waiting = pending.map(({ item }) => item);
    // A Job has its own limit on tries.
    const crash = watch.crashLoop(
      pending.flatMap(({ item, pods }) => pods.map((pod) => ({ pod, isJob: isOneOff(item) }))),
    );
    if (crash) {
      const { item } = pending.find(({ pods }) => pods.includes(crash.pod)) as Pending;
      throw await crashError(work, `${labelOf(item)} is in a crash loop`, crash);
    }
    const telling = pending.find(({ pods }) => troubleAmong(pods)) ?? pending[0];
    return telling && `${labelOf(telling.item)}: ${telling.reason}`;
  };
  await waitUntil(control, round, 500);
}

/** The kubelet lets up to five minutes pass before it tries a crashed container again. A new pod starts at once. */
export async function restartCrashed({ api }: Work, items: Address[]): Promise<void> {
  for (const item of items.filter((one) => groupOf(one) === "apps")) {
    const live = await api.get<KubeObject>(item.path);
    for (const pod of live ? await podsOf(api, live) : []) {
      // These volumes go with their pod.
      const holdsData = pod.spec.volumes?.some((volume) => "emptyDir" in volume || "ephemeral" in volume);
      if (!crashOf(pod) || holdsData) continue;
      await api.delete(`/api/v1/namespaces/${item.namespace}/pods/${pod.metadata.name}`);
    }
  }
}

/** Judges pods by what they do while it looks. Restarts from before may have had a cause that is now cured. */
export class PodWatch {
  private readonly excused = new Map<string | undefined, number>();
  private readonly firstSeen = new Map<string, number>();

  /** Whether a container that no probe vouches for has only just started. */
  isUnproven(pod: Pod, now = Date.now()): boolean {
    const unprobed = unprobedIn(pod.spec);
    const unproven = containersOf(pod).filter(({ name, state, restartCount }) => {
      if (!unprobed.includes(name) || !state?.running) return false;
      const key = [pod.metadata.uid, name, restartCount].join();
      // The node's clock may be ahead of ours.
      const since = this.firstSeen.get(key) ?? Math.min(now, Date.parse(state.running.startedAt) + 1000);
      this.firstSeen.set(key, since);
      return now - since < (restartCount > 0 ? SETTLING.restarted : SETTLING.first);
    });
    // The workload's own status lags behind its pods'.
    const isBack = containersOf(pod).some(({ ready, restartCount }) => !ready && restartCount > 0);
    return unproven.length > 0 || (!isFinished(pod) && (isBack || crashOf(pod) !== undefined));
  }

  /** A container that keeps crashing, although nothing that it might be waiting for is still on its way. */
  crashLoop(all: { pod: Pod; isJob: boolean }[]): Crash | undefined {
    const restartsOf = (pod: Pod): number => containersOf(pod).reduce((sum, one) => sum + one.restartCount, 0);
    const unready = all.filter(({ pod }) => !isFinished(pod) && (!isReady(pod) || restartsOf(pod) > 0));
    const starting = all.filter(
      ({ pod, isJob }) => !isFinished(pod) && (isJob || (!isReady(pod) && restartsOf(pod) === 0 && !crashOf(pod))),
    );
    // An image may take any time to pull, and a volume to attach.
    const isFetching = starting.some(
      ({ pod }) => pod.spec.nodeName && containersOf(pod).every(({ state }) => state?.waiting),
    );
    const most = isFetching ? Infinity : starting.length > 0 ? MOST_RESTARTS_WHILE_OTHERS_START : MOST_RESTARTS;
    for (const { pod, isJob } of unready) {
      const { uid } = pod.metadata;
      const crash = isJob ? undefined : crashOf(pod);
      const isFresh = restartsOf(pod) > (this.excused.get(uid) ?? Infinity);
      if (crash && isFresh && crash.container.restartCount >= most) return crash;
      if (!this.excused.has(uid) || (crash && starting.length > 0)) this.excused.set(uid, restartsOf(pod));
    }
    return undefined;
  }
}

/** A Job may be cleaned away the moment it ends. Its events outlive it. */
async function endedBadly({ api }: Work, { namespace, name }: Address): Promise<boolean> {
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
export async function failureOf(work: Work, item: Address): Promise<GarboardError> {
  const live = await work.api.get<KubeObject>(item.path);
  const crash = live && (await podsOf(work.api, live)).map(crashOf).findLast(Boolean);
  const message = `the ${labelOf(item)} has failed`;
  return crash ? crashError(work, message, crash) : new GarboardError("failed", message, { hint: RUNS_AGAIN });
}

const RUNS_AGAIN = "cure the cause and apply again, which starts it again.";

async function crashError({ api, runtime }: Work, what: string, crash: Crash): Promise<GarboardError> {
  const log = await logOf(api, crash);
  return new GarboardError("failed", runtime.secrets.redact(`${what}: ${describeCrash(crash)}`), {
    log: log && runtime.secrets.redact(log),
    hint: RUNS_AGAIN,
  });
}
