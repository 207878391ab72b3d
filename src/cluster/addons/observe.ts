import pLimit from "p-limit";
import type { KubeClient } from "../../kube/client.ts";
import { crashOf, podsOf } from "../../kube/crashes.ts";
import { groupOf } from "../../kube/kinds.ts";
import type { KubeObject, Metadata } from "../../kube/objects.ts";
import { countSilentNodes, hasFailed, pendingOf, troubleAmong } from "../../kube/readiness.ts";
import {
  type Fault,
  fieldsOf,
  type Installed,
  type Inventory,
  type Item,
  isOneOff,
  labelOf,
  managerOf,
  metadataAt,
  REQUESTS_AT_ONCE,
  readInventories,
} from "./inventory.ts";
import { listMetadata } from "./releases.ts";
import { stageOf } from "./stages.ts";

interface Findings {
  drift?: string | undefined;
  fault?: Fault | undefined;
}

/** Each add-on's inventory, with what has drifted and what does not work. It takes one request for each sound object. */
export async function observeAddons(api: KubeClient): Promise<Installed[]> {
  const limit = pLimit(REQUESTS_AT_ONCE);
  let silent: Promise<number> | undefined;
  const silentNodes = (): Promise<number> => (silent ??= countSilentNodes(api));
  // An aggregated API that is down says nothing of its objects, and must not stop the plan.
  const look = (find: () => Promise<Findings>): Promise<Findings> => limit(find).catch(() => ({}));
  const observe = async (inventory: Inventory): Promise<Installed> => {
    const items = inventory.items.filter(({ isStale }) => !isStale);
    const found = inventory.digest
      ? await Promise.all([
          look(() => lookAtRelease(api, inventory)),
          ...items.map((item) => look(() => lookAtItem(api, inventory, item, silentNodes))),
        ])
      : [];
    return {
      ...inventory,
      drift: found.flatMap(({ drift }) => drift ?? []),
      faults: found.flatMap(({ fault }) => fault ?? []),
    };
  };
  return Promise.all((await readInventories(api)).map(observe));
}

async function lookAtRelease(api: KubeClient, { name, release }: Inventory): Promise<Findings> {
  if (!release) return {};
  const latest = (await listMetadata(api, name, release.namespace)).at(-1)?.labels;
  if (latest?.status === "deployed" && Number(latest.version) === release.revision) return {};
  const message = `its Helm release is ${latest?.status ?? "gone"}`;
  return { drift: "its release was changed by hand", fault: latest?.status === "deployed" ? undefined : { message } };
}

/** CRDs have a status too, but are too large to read each time. */
function hasHealth(item: Item): boolean {
  return ["workloads", "custom resources"].includes(stageOf(item)) || groupOf(item) === "apiregistration.k8s.io";
}

async function lookAtItem(
  api: KubeClient,
  inventory: Inventory,
  item: Item,
  silentNodes: () => Promise<number>,
): Promise<Findings> {
  const label = labelOf(item);
  const live = hasHealth(item) ? await api.get<KubeObject>(item.path) : undefined;
  const metadata = hasHealth(item) ? live?.metadata : await metadataAt(api, item.path);
  if (!metadata) {
    const fault = stageOf(item) === "workloads" ? { message: `${label} was deleted` } : undefined;
    return isOneOff(item) ? {} : { drift: `${label} was deleted`, fault };
  }
  const drift = isOneOff(item) ? undefined : driftOf(inventory, item, metadata);
  const pending = live && pendingOf(live, item.kind === "DaemonSet" ? await silentNodes() : 0);
  if (!live || !pending) return { drift };
  const pods = await podsOf(api, live);
  const fault = { message: `${label}: ${troubleAmong(pods) ?? pending}` };
  if (hasFailed(live)) return { drift: `${label} has failed, and runs again`, fault };
  // With `wait: false`, an add-on may be meant to wait for something, but never to crash.
  const isLooping = pods.some((pod) => (crashOf(pod)?.container.restartCount ?? 0) >= 3);
  return { drift, fault: !isOneOff(item) && (inventory.wait !== false || isLooping) ? fault : undefined };
}

function driftOf(inventory: Inventory, item: Item, live: Metadata): string | undefined {
  const label = labelOf(item);
  if (item.uid && live.uid !== item.uid) return `${label} was replaced`;
  return fieldsOf(live, managerOf(inventory)) === item.fields ? undefined : `${label} was edited`;
}
