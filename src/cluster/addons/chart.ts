import type { Addon } from "../../addons/addon.ts";
import { renderedObjects, renderedObjectsWith } from "../../addons/manifests.ts";
import { GarboardError, hasCode, isTransient } from "../../errors.ts";
import { Kinds } from "../../kube/kinds.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { secondsOf } from "../../spec/fields.ts";
import { marksOf } from "./foreign.ts";
import { helm, helmWithChart, POLICY, type Work } from "./helm.ts";
import { hookFailure, isHookFor, runHooks, unfinishedHooks, watchHooks } from "./hooks.ts";
import { guardOf, type Item, LABEL, matches, metadataAt } from "./inventory.ts";
import { erase, eraseIfFailed } from "./objects.ts";
import { listMetadata, type Revision, revisionsOf, rewrite, type Stored } from "./releases.ts";

// Brings a Helm release to what its add-on wants, from wherever an earlier run left it.

/** Waits for a Helm that a killed run left behind, and clears what would block the next one. */
export async function recoverRelease(work: Work, { name, namespace }: Addon): Promise<Revision[]> {
  const { api } = work;
  const isOpen = ({ metadata }: Revision): boolean => /^(pending-|uninstalling)/.test(metadata.labels?.status ?? "");
  let revisions = await revisionsOf(api, name, namespace);
  if (revisions.some(isOpen)) {
    await helm(work, { args: ["wait", name, namespace] });
    for (const revision of (await revisionsOf(api, name, namespace)).filter(isOpen)) {
      const { info } = revision.stored;
      if (info.status === "uninstalling") await api.delete(revision.path);
      else
        await rewrite(api, revision, {
          ...revision.stored,
          info: { ...info, status: info.status.replace(/^pending-.*/, "failed") },
        });
    }
    revisions = await revisionsOf(api, name, namespace);
  }
  const latest = revisions.at(-1);
  if (latest?.stored.info.status === "failed") await erase(work, await unfinishedHooks(work, latest));
  return revisions;
}

/** Whether a failed install has made something that installing afresh could destroy. */
function hasBegun({ hooks = [] }: Stored): boolean {
  const phases = (event: string): (string | undefined)[] =>
    hooks.filter(({ events }) => events?.includes(event)).map(({ last_run }) => last_run?.phase);
  const before = phases("pre-install");
  return phases("post-install").some(Boolean) || (before.length > 0 && before.every((phase) => phase === "Succeeded"));
}

/**
 * Whether there is an install to resume. To Helm, the next try would be an upgrade, which runs none of the install's
 * hooks. So one that failed early is forgotten, and Helm then takes its objects over as they are.
 */
export async function hasInstallToResume(
  work: Work,
  { name, namespace }: Addon,
  revisions: Revision[],
): Promise<boolean> {
  const all = await listMetadata(work.api, name, namespace);
  if (all.some(({ labels }) => labels?.status !== "failed")) return false;
  if (revisions.some(({ stored }) => hasBegun(stored))) return true;
  for (const { path } of revisions) await work.api.delete(path);
  return false;
}

/** `own` are the objects that the add-on has applied as manifests. Helm must not delete the `foreign` ones. */
export async function prepareObjects(
  work: Work,
  addon: Addon,
  revisions: Revision[],
  own: Item[],
  foreign: Item[],
): Promise<void> {
  const { api } = work;
  const { namespace } = addon;
  const kinds = new Kinds(api);
  for (const object of revisions.flatMap(({ stored }) => renderedObjects(stored.manifest ?? ""))) {
    const address = await kinds.locate(object, namespace);
    if (!address) continue;
    await eraseIfFailed(work, address);
    // An upgrade looks for the policy on the object itself.
    const stays = guardOf(object) || foreign.some((item) => matches(item, address));
    const live = stays && (await metadataAt(api, address.path));
    if (live && !live.annotations?.[POLICY])
      await api.patch(address.path, { metadata: { annotations: { [POLICY]: "keep" } } });
  }
  // Helm takes over only what is marked as its release's.
  for (const { path } of [...own, ...foreign]) {
    if (await metadataAt(api, path)) await api.patch(path, { metadata: marksOf(addon) });
  }
}

export async function installChart(work: Work, addon: Addon, ...flags: string[]): Promise<void> {
  const { name, namespace, timeout } = addon;
  const common = ["--create-namespace", "--skip-crds", `--timeout=${secondsOf(timeout)}s`, `--labels=${LABEL}=${name}`];
  const over = new AbortController();
  void watchHooks(work, addon, over.signal);
  try {
    await helmWithChart(work, "install", addon, [...common, ...flags]).finally(() => over.abort());
  } catch (error) {
    if (!hasCode(error, "command-failed") || isTransient(error)) throw error;
    const latest = (await revisionsOf(work.api, name, namespace)).at(-1);
    throw (latest && (await hookFailure(work, latest))) ?? explained(error as GarboardError);
  }
}

function explained(error: GarboardError): GarboardError {
  const [, what] = /(\w+ "[^"]+" in namespace "[^"]*") exists and cannot be imported/.exec(error.log ?? "") ?? [];
  if (!what) return error;
  return new GarboardError(error.code, `${error.message}: the chart has a ${what}, which somebody else has made`, {
    log: error.log,
    hint: "it was left as it is. Delete it, or give the chart's another name, and apply again.",
  });
}

/** Upgrades the objects in place, and runs the hooks that the install still owes. */
export async function resumeInstall(work: Work, addon: Addon, last: Revision | undefined): Promise<void> {
  const hooks = renderedObjectsWith(await helmWithChart(work, "render", addon), /helm\.sh\/hook/);
  // One that has passed may have made a password or a volume. If upgrades run it too, it is safe to repeat.
  const isDue = (hook: KubeObject): boolean =>
    isHookFor(hook, "pre-upgrade") ||
    !last?.stored.hooks?.some(({ kind, name }) => kind === hook.kind && name === hook.metadata.name);
  await runHooks(
    work,
    hooks.filter((hook) => isHookFor(hook, "pre-install") && isDue(hook)),
    addon.namespace,
  );
  await installChart(work, addon, "--no-hooks");
  await runHooks(
    work,
    hooks.filter((hook) => isHookFor(hook, "post-install")),
    addon.namespace,
  );
}
