import type { Addon } from "../../addons/addon.ts";
import { renderedObjects } from "../../addons/manifests.ts";
import { pause, waitUntil } from "../../engine/retry.ts";
import type { GarboardError } from "../../errors.ts";
import { type Address, Kinds } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { hasFailed, troubleOf } from "../../kube/readiness.ts";
import { dig } from "../../os/data.ts";
import type { Work } from "./helm.ts";
import { guardOf, isOneOff, labelOf } from "./inventory.ts";
import { applyObject, erase, locate } from "./objects.ts";
import { awaitReady, failureOf } from "./ready.ts";
import { type Revision, revisionsOf } from "./releases.ts";

// A chart's hooks. Helm runs those of an install once: its only way to run them again is to uninstall first.

function annotation({ metadata }: KubeObject, name: string): string[] {
  return String(metadata.annotations?.[`helm.sh/${name}`] ?? "")
    .split(",")
    .map((word) => word.trim().toLowerCase());
}

export function isHookFor(object: KubeObject, event: string): boolean {
  return annotation(object, "hook").includes(event);
}

function runs({ kind }: { kind: string }): boolean {
  return kind === "Job" || kind === "Pod";
}

/** In Helm's order: by weight, then by name. A hook that holds data is never deleted. */
export async function runHooks(work: Work, hooks: KubeObject[], namespace: string): Promise<void> {
  const kinds = new Kinds(work.api);
  const weight = (hook: KubeObject): number => Number(annotation(hook, "hook-weight")[0]) || 0;
  const byName = (a: KubeObject, b: KubeObject): number =>
    Number(a.metadata.name > b.metadata.name) - Number(a.metadata.name < b.metadata.name);
  const spent: Address[] = [];
  for (const hook of hooks.toSorted((a, b) => weight(a) - weight(b) || byName(a, b))) {
    const address = await locate(work, kinds, hook, namespace);
    if (runs(hook)) await erase(work, [address]);
    await applyObject(work, "helm", hook, address);
    if (isOneOff(hook)) await awaitReady(work, [address]);
    else if (runs(hook)) await awaitEnd(work, address);
    if (annotation(hook, "hook-delete-policy").includes("hook-succeeded") && !guardOf(hook)) spent.push(address);
  }
  await erase(work, spent);
}

function awaitEnd(work: Work, pod: Address): Promise<void> {
  return waitUntil(work.control, async () => {
    const live = await work.api.get<KubeObject>(pod.path);
    if (!live || hasFailed(live)) throw await failureOf(work, pod);
    return dig(live, "status", "phase") === "Succeeded" ? undefined : `${labelOf(pod)} to end`;
  });
}

/** The Jobs and Pods among a revision's hooks that were started, and not seen to pass. */
export async function unfinishedHooks({ api }: Work, { stored, metadata }: Revision): Promise<Address[]> {
  const kinds = new Kinds(api);
  const hooks = (stored.hooks ?? []).filter(
    (hook) =>
      runs(hook) && !hook.events?.includes("test") && /^(Running|Failed|Unknown)$/.test(hook.last_run?.phase ?? ""),
  );
  const objects = hooks.flatMap(({ manifest }) => renderedObjects(manifest));
  const addresses = await Promise.all(objects.map((object) => kinds.locate(object, metadata.namespace ?? "")));
  return addresses.filter((address) => address !== undefined);
}

/** Until `signal` aborts, says why a hook that Helm waits for does not end, so that a timeout can name the cause. */
export async function watchHooks(work: Work, { name, namespace }: Addon, signal: AbortSignal): Promise<void> {
  const { api, control, runtime } = work;
  const look = async (): Promise<void> => {
    const latest = (await revisionsOf(api, name, namespace)).at(-1);
    for (const address of latest ? await unfinishedHooks(work, latest) : []) {
      const live = await api.get<KubeObject>(address.path);
      const reason = live && ((await troubleOf(api, live)) ?? "it has not ended");
      if (reason && !signal.aborted) control.waiting(runtime.secrets.redact(`the hook ${labelOf(address)}: ${reason}`));
    }
  };
  while (!signal.aborted)
    await pause(3000, signal)
      .then(look)
      .catch(() => undefined);
}

/** Helm says only that a hook has failed. Its pod may say why. */
export async function hookFailure(work: Work, revision: Revision): Promise<GarboardError | undefined> {
  for (const address of await unfinishedHooks(work, revision)) {
    const live = await work.api.get<KubeObject>(address.path);
    if (live && hasFailed(live)) return failureOf(work, address);
  }
  return undefined;
}
