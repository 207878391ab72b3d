import { ADDED } from "../../../image/format.ts";
import { isReady } from "../../../kube/objects.ts";
import { COMPONENTS, type Component } from "../../../node/components/index.ts";
import { CONFIG } from "../../../node/input.ts";
import { KUBELET_DOCUMENTS } from "../../../node/installed.ts";
import { isEtcdHost, runsApiServer } from "../../../spec/roles.ts";
import { minorOf } from "../../../spec/versions.ts";
import type { ClusterRecord, HostRecord } from "../../../state/state.ts";
import { hasHealthyEtcd } from "../../observe/membership.ts";
import { hasMarker } from "../../observe/world.ts";
import { nodeUpdate } from "../../steps/node.ts";
import { CORDONED } from "../../steps/remove.ts";
import { shrinksHugePages } from "./compare-settings.ts";
import type { NodeDiff } from "./difference.ts";
import type { Subject } from "./shared-steps.ts";

// How carefully a running node is changed.

export interface UpdatePolicy {
  /** The Kubernetes that it runs, if it is to get another. */
  readonly upgradesFrom: string | undefined;
  readonly labelChanges: readonly string[];
  readonly drains: boolean;
  /** Its files are saved first, and put back if it does not recover. Such nodes change one at a time, or in waves. */
  readonly rollsBack: boolean;
  /** `pods-only` is for a node that was cordoned and never touched, as when its removal is called off. */
  readonly verifies: "nothing" | "pods-only" | "everything";
}

export function updatePolicy(subject: Subject): UpdatePolicy {
  const { node, settings, diff, context } = subject;
  const upgradesFrom = upgradedVersion(subject);
  const labelChanges =
    context.live && settings && !context.leavesLabels ? nodeUpdate({ ...node, settings }, context.live).reasons : [];
  const drains = canWaitForApi(subject) && needsDrain(subject, upgradesFrom);
  const isRisky = drains || labelChanges.length > 0 || couldBreakNode(diff);
  const rollsBack = wasInterrupted(subject) || (isRisky && canWaitForApi(subject));
  const policy = { upgradesFrom, labelChanges, drains, rollsBack };
  if (isCordoned(subject) && !rollsBack && diff.differences.length === 0) return { ...policy, verifies: "pods-only" };
  return { ...policy, verifies: rollsBack || isInDoubt(subject) ? "everything" : "nothing" };
}

export function wasInterrupted({ node }: Subject): boolean {
  return hasMarker(node.facts, "dirty/turn");
}

export function wasVerified({ node }: Subject): boolean {
  return hasMarker(node.facts, "done/verified");
}

/** Whether garboard has cordoned it. With no API to ask, an interrupted update is taken to have begun with a drain. */
export function isCordoned(subject: Subject): boolean {
  const { live } = subject.context;
  return live ? live.metadata.annotations?.[CORDONED] !== undefined : wasInterrupted(subject);
}

/** Without the built-in pod network, a node may stay NotReady until an add-on brings one. */
export function canBecomeReady({ context: { cluster, live } }: Subject): boolean {
  return cluster.spec.network.plugin !== "none" || isReady(live ?? undefined);
}

/** The components that are running, and whose restart interrupts something. */
export function disrupted(diff: NodeDiff): Component[] {
  return restarting(diff, "disruptive").filter(({ name }) => !diff.stopped.has(name));
}

function restarting({ restarts }: NodeDiff, impact: Component["impact"]): Component[] {
  return COMPONENTS.filter((component) => component.impact === impact && restarts.has(component.name));
}

function upgradedVersion({ node, diff, context: { live, version } }: Subject): string | undefined {
  const configured = /^kubernetesVersion: (.*)/m.exec(node.facts.installation?.texts[KUBELET_DOCUMENTS] ?? "")?.[1];
  const runs = (live?.status.nodeInfo?.kubeletVersion ?? configured ?? version).replace(/^v/, "");
  return runs !== version && diff.layers.copied.some(({ name }) => name === "kubelet") ? runs : undefined;
}

/**
 * A drain and a rollback both need the API. A node that must bring the API back cannot wait for it, and during
 * a restore there is nothing to roll back to.
 */
function canWaitForApi({ node, context: { record, live } }: Subject): boolean {
  const isNeeded = runsApiServer(node) || (isEtcdHost(node) && !hasHealthyEtcd(node.facts));
  return !record.restore && (live !== undefined || !isNeeded);
}

function hasSeveralForPods({ hosts }: ClusterRecord): boolean {
  const takesPods = (host: HostRecord): boolean => !isEtcdHost(host);
  return hosts.find(takesPods) !== hosts.findLast(takesPods);
}

function needsDrain({ settings, diff, context }: Subject, upgradesFrom: string | undefined): boolean {
  const isNewMinor = upgradesFrom !== undefined && minorOf(upgradesFrom) !== minorOf(context.version);
  return (
    // With no other node, its pods would have nowhere to go.
    ((isNewMinor || diff.takes.has("drain-to-others")) && hasSeveralForPods(context.record)) ||
    (settings !== undefined && shrinksHugePages(settings, context.live, diff.files)) ||
    diff.restarts.has("checkpoints") ||
    diff.takes.has("drain")
  );
}

/** A file in garboard's own folder acts only through the restarts that it names. Any other could affect anything. */
function couldBreakNode(diff: NodeDiff): boolean {
  const paths = [...diff.files.written.map(({ path }) => path), ...diff.files.removed];
  return (
    disrupted(diff).length > 0 ||
    paths.some((path) => !path.startsWith(CONFIG)) ||
    diff.layers.copied.some(({ name }) => name.startsWith(ADDED.files)) ||
    diff.restarts.has("packages")
  );
}

function isInDoubt(subject: Subject): boolean {
  const { diff, context } = subject;
  if (!wasVerified(subject) || isCordoned(subject) || restarting(diff, "verify").length > 0) return true;
  return canBecomeReady(subject) && (restarting(diff, "disruptive").length > 0 || !isReady(context.live ?? undefined));
}
