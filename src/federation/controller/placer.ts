import { messageOf } from "../../errors.ts";
import type { Collection } from "../../kube/kinds.ts";
import { Loop } from "../../kube/loop.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { keyOf } from "../../kube/watch.ts";
import { dig } from "../../os/data.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { NAMESPACE } from "../names.ts";
import type { Place } from "../owned.ts";
import { isDeployment, type MemberReport, type Placement, render, weightsOf } from "../placement.ts";
import type { Duty } from "./duty.ts";
import { AT_ONCE, digestOf, Holdings, type Wanted } from "./holdings.ts";
import type { Site } from "./site.ts";

/** One placement, in one member. */
interface Task {
  placement: Placement;
  wanted: Wanted[];
  /** While it has any, nothing of it is pruned. */
  problems: string[];
  isWaiting: boolean;
}

interface Setback {
  digest: string;
  message: string;
  isForeign: boolean;
  delay: number;
  until: number;
}

function keyIn({ resource }: Collection, place: Place): string {
  return `${resource}/${keyOf(place)}`;
}

/** Namespaces and kinds come first, and pods last, when what they mount is there. */
function stageOf({ resource, group }: Collection): number {
  if (resource === "namespaces" || group === "apiextensions.k8s.io") return 0;
  return group === "apps" || group === "batch" ? 2 : 1;
}

/** Makes one member hold what the placements ask of it, for as long as `signal` lasts. */
export class Placer {
  readonly loop: Loop;
  /** By a placement's uid. */
  reports = new Map<string | undefined, { generation: number | undefined; report: MemberReport }>();
  private readonly duty: Duty;
  private readonly site: Site;
  private readonly holdings: Holdings;
  private readonly setbacks = new Map<string, Setback>();

  constructor(duty: Duty, site: Site, signal: AbortSignal, onReport: () => void) {
    this.duty = duty;
    this.site = site;
    this.loop = new Loop({ name: `placing in ${site.id}`, signal, log: duty.log, every: 2000, gap: 100 }, () =>
      this.pass(onReport),
    );
    this.holdings = new Holdings(duty, site.api, signal, this.loop.wake);
  }

  private async pass(onReport: () => void): Promise<void> {
    const { holdings } = this;
    await holdings.discover();
    if (holdings.isStarting) return;
    const tasks = this.tasks();
    const wanted = this.claims(tasks);
    const due = [...wanted].filter(([, one]) => !holdings.isCurrent(one));
    const isDue = new Set(due.map(([key]) => key));
    for (const key of this.setbacks.keys()) if (!isDue.has(key)) this.setbacks.delete(key);
    for (const stage of [0, 1, 2]) {
      await mapAtOnce(
        AT_ONCE,
        due.filter(([, { kind }]) => stageOf(kind) === stage),
        ([key, one]) => this.apply(key, one),
      );
    }
    this.reports = new Map(
      tasks.map((task) => {
        const { uid, generation } = task.placement.metadata;
        return [uid, { generation, report: this.report(task) }];
      }),
    );
    onReport();
    await this.prune(tasks, wanted);
  }

  private tasks(): Task[] {
    const { members, copy } = this.duty;
    const candidates = members.map((site) => site.candidate());
    return copy.placements().flatMap((placement) => {
      const { spec, metadata } = placement;
      const weights = weightsOf(spec, candidates);
      if (!weights.has(this.site.id)) return [];
      const isWaiting = !!spec.divide && members.some((site) => site.isUnknown && weights.has(site.id));
      const task: Task = { placement, wanted: [], problems: [], isWaiting };
      try {
        for (const manifest of render(spec, this.site.candidate(), weights)) {
          const kind = this.holdings.kindOf(manifest);
          const { name } = manifest.metadata;
          const namespace = kind?.namespaced ? manifest.metadata.namespace || spec.namespace || "default" : undefined;
          const fail = (why: string): number => task.problems.push(`${manifest.kind} ${name}: ${why}`);
          if (!kind) fail("the cluster has no such kind, or the federation's `resources` do not list it");
          else if ((kind.resource === "namespaces" ? name : namespace) === NAMESPACE)
            fail(`the namespace ${NAMESPACE} is reserved`);
          else if (!(isWaiting && isDeployment(manifest)))
            task.wanted.push({ kind, manifest, name, namespace, placement: metadata.name });
        }
      } catch (error) {
        task.problems.push(messageOf(error));
      }
      return [task];
    });
  }

  /** Each object goes to one placement: the one that has it, or else the first by name. */
  private claims(tasks: Task[]): Map<string, Wanted> {
    const claims = new Map<string, Wanted>();
    const all = tasks.flatMap((task) =>
      task.wanted.map((one) => ({ task, one, isHolder: this.holdings.get(one)?.placement === one.placement })),
    );
    for (const { task, one } of all.sort((a, b) => Number(b.isHolder) - Number(a.isHolder))) {
      const rival = claims.get(keyIn(one.kind, one));
      if (!rival) claims.set(keyIn(one.kind, one), one);
      else task.problems.push(`${one.manifest.kind} ${one.name}: the placement ${rival.placement} has it already`);
    }
    for (const { namespace: name } of [...claims.values()]) {
      if (name === undefined || claims.has(`namespaces//${name}`)) continue;
      const manifest: KubeObject = { apiVersion: "v1", kind: "Namespace", metadata: { name } };
      const kind = this.holdings.kindOf(manifest);
      if (kind) claims.set(keyIn(kind, { name }), { kind, manifest, name, placement: "", isImplied: true });
    }
    return claims;
  }

  private async apply(key: string, wanted: Wanted): Promise<void> {
    const digest = digestOf(wanted);
    const last = this.setbacks.get(key);
    if (last?.digest === digest && last.until > performance.now()) return;
    const failure = await this.holdings
      .apply(wanted, !!last?.isForeign)
      .then((isOurs) => (isOurs ? undefined : ""), messageOf);
    this.duty.term.check();
    if (failure === undefined) return void this.setbacks.delete(key);
    const message = `${wanted.manifest.kind} ${wanted.name}: ${failure || "it exists, and the federation did not make it"}`;
    const delay = last?.digest === digest ? Math.min(2 * last.delay, 30_000) : 1000;
    this.setbacks.set(key, { digest, message, isForeign: failure === "", delay, until: performance.now() + delay });
    if (failure === "" && wanted.isImplied) return;
    this.duty.counts.failed++;
    if (message !== last?.message) this.duty.log(`placing in ${this.site.id}: ${message}`);
  }

  private report({ wanted, problems, isWaiting }: Task): MemberReport {
    const all = [...problems, ...wanted.flatMap((one) => this.setbacks.get(keyIn(one.kind, one))?.message ?? [])];
    const objects = wanted.filter((one) => this.holdings.isCurrent(one)).length;
    const state = all.length > 0 ? "Failed" : isWaiting || objects < wanted.length ? "Pending" : "Applied";
    const report: MemberReport = { name: this.site.id, state, objects };
    if (all[0]) report.message = all[0].slice(0, 500) + (all.length > 1 ? ` (and ${all.length - 1} more)` : "");
    for (const one of wanted.filter(({ manifest }) => isDeployment(manifest))) {
      report.replicas = (report.replicas ?? 0) + (Number(dig(one.manifest, "spec", "replicas") ?? 1) || 0);
      report.readyReplicas = (report.readyReplicas ?? 0) + (this.holdings.get(one)?.readyReplicas ?? 0);
    }
    return report;
  }

  private async prune(tasks: Task[], wanted: Map<string, Wanted>): Promise<void> {
    const { term, copy } = this.duty;
    const inDoubt = new Set(
      tasks
        .filter((task) => task.isWaiting || task.problems.length > 0)
        .map(({ placement }) => placement.metadata.name),
    );
    const ours = this.holdings.all().filter(({ held }) => held.isOurs && !held.metadata.deletionTimestamp);
    const stays = ({ kind, held }: (typeof ours)[number]): boolean =>
      wanted.has(keyIn(kind, held.metadata)) || inDoubt.has(held.placement ?? "") || held.epoch < term.note.since;
    const inUse = new Set(ours.filter(stays).map(({ held }) => held.metadata.namespace));
    const surplus = ours.filter(
      (one) => !stays(one) && !(one.kind.resource === "namespaces" && inUse.has(one.held.metadata.name)),
    );
    if (surplus.length === 0) return;
    await copy.confirm();
    const failures: unknown[] = [];
    for (const stage of [2, 1, 0]) {
      await mapAtOnce(
        AT_ONCE,
        surplus.filter(({ kind }) => stageOf(kind) === stage),
        ({ kind, held }) => this.holdings.prune(kind, held).catch((error: unknown) => void failures.push(error)),
      );
      if (failures.length > 0) throw failures[0];
    }
  }
}
