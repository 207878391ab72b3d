import { messageOf } from "../../errors.ts";
import { ApplySet, byStage, type Desired, digestOf, type Live } from "../../kube/apply/index.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Collection, ObjectName } from "../../kube/kinds.ts";
import { Loop } from "../../kube/loop.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { keyOf } from "../../kube/watch.ts";
import { dig } from "../../os/data.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { ANNOTATION, NAMESPACE } from "../names.ts";
import { epochOn, placeableKinds, placementOwner } from "../placed.ts";
import { isDeployment, type MemberReport, type Placement, render, weightsOf } from "../placement.ts";
import type { ClusterMonitor } from "./cluster-monitor.ts";
import type { LeaderContext } from "./context.ts";

interface PlacedObject extends Desired {
  /** Empty for a namespace that no placement lists, and that only has to exist. */
  placement: string;
}

/** What the reconciler needs to know of a live object. */
interface Summary {
  epoch: number;
  placement: string | undefined;
  readyReplicas: number;
}

/** One placement, as it is rendered for this member. */
interface Rendered {
  placement: Placement;
  objects: PlacedObject[];
  /** While it has any, none of its objects is pruned. */
  problems: string[];
  /** Its replicas cannot be divided until every member's health is known. */
  isWaiting: boolean;
}

/** An object that failed to apply is retried with exponential back-off, unless its manifest changes. */
interface Backoff {
  digest: string;
  message: string;
  isUnmanaged: boolean;
  delay: number;
  until: number;
}

const WRITES_AT_ONCE = 8;
const DISCOVERY_PERIOD = 5000;

function keyIn({ resource }: Collection, name: ObjectName): string {
  return `${resource}/${keyOf(name)}`;
}

function summarize({ metadata, status }: KubeObject, isOwned: boolean): Summary {
  return {
    epoch: isOwned ? epochOn(metadata) : 0,
    placement: metadata.annotations?.[ANNOTATION.placement],
    readyReplicas: Number(dig(status, "readyReplicas") ?? 0),
  };
}

/** Keeps one member's objects as the placements describe them, until `signal` aborts. */
export class PlacementReconciler {
  readonly loop: Loop;
  /** By a placement's uid. */
  reports = new Map<string | undefined, { generation: number | undefined; report: MemberReport }>();
  private readonly context: LeaderContext;
  private readonly member: ClusterMonitor;
  private readonly api: KubeClient;
  private readonly objects: ApplySet<Summary>;
  private readonly backoffs = new Map<string, Backoff>();
  private discoveredAt = -Infinity;

  constructor(context: LeaderContext, member: ClusterMonitor, signal: AbortSignal, onReport: () => void) {
    const { log, settings, term } = context;
    this.context = context;
    this.member = member;
    this.api = member.api.fork(signal, { sockets: Infinity, timeout: 30_000 });
    this.loop = new Loop({ name: `placing in ${member.id}`, signal, log, every: 2000, gap: 100 }, () =>
      this.reconcile(onReport),
    );
    this.objects = new ApplySet(this.api, {
      owner: placementOwner(settings.id),
      signal,
      onChange: this.loop.wake,
      summarize,
      readInFull: ["deployments.apps"],
      fence: (live) => term.check(live?.summary.epoch),
    });
  }

  private async reconcile(onReport: () => void): Promise<void> {
    await this.watchNewKinds();
    if (!this.objects.hasSynced) return;
    const rendered = this.renderAll();
    const desired = this.assign(rendered);
    const due = new Map([...desired].filter(([, one]) => !this.isCurrent(one)));
    for (const key of this.backoffs.keys()) if (!due.has(key)) this.backoffs.delete(key);
    for (const batch of byStage([...due], ([, { kind }]) => kind)) {
      await mapAtOnce(WRITES_AT_ONCE, batch, ([key, one]) => this.apply(key, one));
    }
    this.reports = new Map(
      rendered.map((one) => {
        const { uid, generation } = one.placement.metadata;
        return [uid, { generation, report: this.report(one) }];
      }),
    );
    onReport();
    await this.prune(rendered, desired);
  }

  /** A member may gain a kind later, as when a placement brings its CRD. */
  private async watchNewKinds(): Promise<void> {
    const { resources } = this.context.settings;
    if (this.objects.kindCount === resources.length || performance.now() - this.discoveredAt < DISCOVERY_PERIOD) return;
    for (const kind of await placeableKinds(this.api, resources)) this.objects.watch(kind);
    this.discoveredAt = performance.now();
  }

  /** An object from another epoch is applied again: that fences off an older leader, or reveals a newer one. */
  private isCurrent(object: PlacedObject): boolean {
    return this.objects.isCurrent(object) && this.objects.get(object)?.summary.epoch === this.context.term.epoch;
  }

  private placed(placement: string, kind: Collection, manifest: KubeObject, namespace?: string): PlacedObject {
    const annotations = { [ANNOTATION.placement]: placement, [ANNOTATION.epoch]: String(this.context.term.epoch) };
    return { placement, kind, manifest, name: manifest.metadata.name, namespace, annotations };
  }

  private renderAll(): Rendered[] {
    const { members, copy } = this.context;
    const candidates = members.map((member) => member.candidate());
    return copy.placements().flatMap((placement) => {
      const { spec, metadata } = placement;
      const weights = weightsOf(spec, candidates);
      if (!weights.has(this.member.id)) return [];
      const isWaiting = !!spec.divide && members.some((member) => member.isUnknown && weights.has(member.id));
      const result: Rendered = { placement, objects: [], problems: [], isWaiting };
      try {
        for (const manifest of render(spec, this.member.candidate(), weights)) {
          const kind = this.objects.kindOf(manifest);
          const { name } = manifest.metadata;
          const namespace = kind?.namespaced ? manifest.metadata.namespace || spec.namespace || "default" : undefined;
          const fail = (why: string): number => result.problems.push(`${manifest.kind} ${name}: ${why}`);
          if (!kind) fail("the cluster has no such kind, or the federation's `resources` do not list it");
          else if ((kind.resource === "namespaces" ? name : namespace) === NAMESPACE)
            fail(`the namespace ${NAMESPACE} is reserved`);
          else if (!(isWaiting && isDeployment(manifest)))
            result.objects.push(this.placed(metadata.name, kind, manifest, namespace));
        }
      } catch (error) {
        result.problems.push(messageOf(error));
      }
      return [result];
    });
  }

  /** Gives each object to one placement: the one that has it now, or else the first by name. Adds their namespaces. */
  private assign(rendered: Rendered[]): Map<string, PlacedObject> {
    const desired = new Map<string, PlacedObject>();
    const all = rendered.flatMap(({ objects, problems }) =>
      objects.map((one) => ({ problems, one, hasIt: this.objects.get(one)?.summary.placement === one.placement })),
    );
    for (const { problems, one } of all.sort((a, b) => Number(b.hasIt) - Number(a.hasIt))) {
      const other = desired.get(keyIn(one.kind, one));
      if (!other) desired.set(keyIn(one.kind, one), one);
      else problems.push(`${one.manifest.kind} ${one.name}: the placement ${other.placement} has it already`);
    }
    for (const { namespace: name } of [...desired.values()]) {
      if (name === undefined || desired.has(`namespaces//${name}`)) continue;
      const manifest: KubeObject = { apiVersion: "v1", kind: "Namespace", metadata: { name } };
      const kind = this.objects.kindOf(manifest);
      if (kind) desired.set(keyIn(kind, { name }), this.placed("", kind, manifest));
    }
    return desired;
  }

  private async apply(key: string, object: PlacedObject): Promise<void> {
    const { term, counts, log } = this.context;
    const digest = digestOf(object);
    const last = this.backoffs.get(key);
    if (last?.digest === digest && last.until > performance.now()) return;
    const outcome = await this.objects.apply(object, { readFirst: last?.isUnmanaged }).catch(messageOf);
    if (outcome === true) counts.applied++;
    term.check();
    if (outcome === true) return void this.backoffs.delete(key);
    const isUnmanaged = outcome === false;
    const message = `${object.manifest.kind} ${object.name}: ${outcome || "it exists, and the federation did not make it"}`;
    const delay = last?.digest === digest ? Math.min(2 * last.delay, 30_000) : 1000;
    this.backoffs.set(key, { digest, message, isUnmanaged, delay, until: performance.now() + delay });
    // A namespace that only has to exist may be anybody's.
    if (isUnmanaged && !object.placement) return;
    counts.failed++;
    if (message !== last?.message) log(`placing in ${this.member.id}: ${message}`);
  }

  private report({ objects, problems, isWaiting }: Rendered): MemberReport {
    const all = [...problems, ...objects.flatMap((one) => this.backoffs.get(keyIn(one.kind, one))?.message ?? [])];
    const current = objects.filter((one) => this.isCurrent(one)).length;
    const state = all.length > 0 ? "Failed" : isWaiting || current < objects.length ? "Pending" : "Applied";
    const report: MemberReport = { name: this.member.id, state, objects: current };
    if (all[0]) report.message = all[0].slice(0, 500) + (all.length > 1 ? ` (and ${all.length - 1} more)` : "");
    for (const one of objects.filter(({ manifest }) => isDeployment(manifest))) {
      report.replicas = (report.replicas ?? 0) + (Number(dig(one.manifest, "spec", "replicas") ?? 1) || 0);
      report.readyReplicas = (report.readyReplicas ?? 0) + (this.objects.get(one)?.summary.readyReplicas ?? 0);
    }
    return report;
  }

  private async prune(rendered: Rendered[], desired: Map<string, PlacedObject>): Promise<void> {
    const { term, copy, counts } = this.context;
    const incomplete = new Set(
      rendered
        .filter((one) => one.isWaiting || one.problems.length > 0)
        .map(({ placement }) => placement.metadata.name),
    );
    const owned = this.objects.owned();
    const stays = ({ kind, metadata, summary }: Live<Summary>): boolean =>
      desired.has(keyIn(kind, metadata)) ||
      incomplete.has(summary.placement ?? "") ||
      summary.epoch < term.record.since;
    const inUse = new Set(owned.filter(stays).map(({ metadata }) => metadata.namespace));
    const stale = owned.filter(
      (one) => !stays(one) && !(one.kind.resource === "namespaces" && inUse.has(one.metadata.name)),
    );
    if (stale.length === 0) return;
    await copy.confirm();
    const failures: unknown[] = [];
    for (const batch of byStage(stale, ({ kind }) => kind).reverse()) {
      await mapAtOnce(WRITES_AT_ONCE, batch, (live) =>
        this.objects.prune(live).then(
          () => counts.pruned++,
          (error: unknown) => failures.push(error),
        ),
      );
      if (failures.length > 0) throw failures[0];
    }
  }
}
