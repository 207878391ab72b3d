import pLimit from "p-limit";
import type { KubeClient } from "../../kube/client.ts";
import { crashOf, describeCrash, podsOf, relapseOf, unprobedIn } from "../../kube/crashes.ts";
import { groupOf } from "../../kube/kinds.ts";
import { isFinished, type KubeObject, type Metadata } from "../../kube/objects.ts";
import { countSilentNodes, hasFailed, pendingOf, troubleAmong } from "../../kube/readiness.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import { crdDrift } from "./crds.ts";
import { addedKeys } from "./data-keys.ts";
import {
  type Fault,
  fieldsOf,
  type Installed,
  type Inventory,
  type Item,
  isFound,
  isOneOff,
  labelOf,
  managerOf,
  metadataAt,
  REQUESTS_AT_ONCE,
  readInventories,
} from "./inventory.ts";
import { isManaged, listMetadata, wasInstalledByOthers } from "./releases.ts";
import { stageOf } from "./stages.ts";

export const RELEASE_CHANGED = "its release was changed by hand";

interface Findings {
  drift?: string | undefined;
  fault?: Fault | undefined;
  isFound?: boolean | undefined;
}

/** Each add-on's inventory, with what has drifted and what does not work. It takes one request for each sound object. */
export async function observeAddons(api: KubeClient): Promise<Installed[]> {
  const limit = pLimit(REQUESTS_AT_ONCE);
  let silent: Promise<number> | undefined;
  const silentNodes = (): Promise<number> => (silent ??= countSilentNodes(api));
  // An aggregated API that is down says nothing of its objects, and must not stop the plan.
  const look = (find: () => Promise<Findings>): Promise<Findings> => limit(find).catch(() => ({}));
  const observe = async (inventory: Inventory): Promise<Installed> => {
    const { digest, release, items, crds = [] } = inventory;
    const [ofRelease, ofItems, ofCrds] = await Promise.all([
      look(() => lookAtRelease(api, inventory)),
      Promise.all(items.map((item) => look(() => lookAtItem(api, inventory, item, silentNodes)))),
      Promise.all(crds.map((name) => look(async () => ({ drift: await crdDrift(api, name) })))),
    ]);
    const found = digest ? [ofRelease, ...ofCrds, ...ofItems.filter((_, i) => !items[i]?.isStale)] : [];
    return {
      ...inventory,
      release: release && ofRelease.isFound ? { ...release, isFound: true } : release,
      items: items.map((item, i) => (ofItems[i]?.isFound ? { ...item, isFound: true } : item)),
      drift: found.flatMap(({ drift }) => drift ?? []),
      faults: found.flatMap(({ fault }) => fault ?? []),
    };
  };
  return Promise.all((await readInventories(api)).map(observe));
}

async function lookAtRelease(api: KubeClient, inventory: Inventory): Promise<Findings> {
  const { name, release } = inventory;
  if (!release) return {};
  const revisions = await listMetadata(api, name, release.namespace);
  const latest = revisions.at(-1)?.labels;
  const isFound = wasInstalledByOthers(revisions, inventory);
  const isSame = Number(latest?.version) === release.revision && isManaged(revisions, inventory);
  if (latest?.status === "deployed" && isSame) return { isFound };
  const message = `its Helm release is ${latest?.status ?? "gone"}`;
  return { isFound, drift: RELEASE_CHANGED, fault: latest?.status === "deployed" ? undefined : { message } };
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
  const known = {
    drift: isOneOff(item) ? undefined : driftOf(inventory, item, metadata),
    isFound: isFound(inventory, item, metadata),
  };
  const pending = live && pendingOf(live, item.kind === "DaemonSet" ? await silentNodes() : 0);
  if (!live) return known;
  if (!pending) return { ...known, fault: await relapseIn(api, item, live) };
  const pods = await podsOf(api, live);
  const fault = { message: `${label}: ${troubleAmong(pods) ?? pending}` };
  if (hasFailed(live)) return { ...known, drift: `${label} has failed, and runs again`, fault };
  // With `wait: false`, an add-on may be meant to wait for something, but never to crash.
  const isLooping = pods.some((pod) => (crashOf(pod)?.container.restartCount ?? 0) >= 3);
  return { ...known, fault: !isOneOff(item) && (inventory.wait !== false || isLooping) ? fault : undefined };
}

/** Without a readiness probe, a crash loop looks ready after each restart. */
async function relapseIn(api: KubeClient, item: Item, live: KubeObject): Promise<Fault | undefined> {
  if (isOneOff(item) || unprobedIn(dig(live, "spec", "template", "spec")).length === 0) return undefined;
  const crash = (await podsOf(api, live))
    .map((pod) => crashOf(pod) ?? relapseOf(pod))
    .find((one) => one && !isFinished(one.pod));
  return crash && { message: `${labelOf(item)}: ${describeCrash(crash)}` };
}

function driftOf(inventory: Inventory, item: Item, live: Metadata): string | undefined {
  const label = labelOf(item);
  if (item.uid && live.uid !== item.uid) return `${label} was replaced`;
  if (live.deletionTimestamp) return `${label} is being deleted`;
  const added = addedKeys(inventory, item, live);
  if (added.length > 0) return `${label} was edited: ${formatList(added)} in its data`;
  return fieldsOf(live, managerOf(inventory)) === item.fields ? undefined : `${label} was edited`;
}
