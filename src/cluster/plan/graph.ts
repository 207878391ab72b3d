import {
  type ClusterSeriesName,
  type ClusterStepName,
  clusterStepId,
  type NodeStepName,
  nodeStepId,
} from "../steps/names.ts";
import { type ClusterStep, clusterStep } from "../steps/runtime.ts";

/** Steps, nested at will. One that is not planned, because its work is done, holds nothing up. */
export type Steps = ClusterStep | undefined | false | readonly Steps[];

function flatten(steps: Steps, into: ClusterStep[] = []): ClusterStep[] {
  if (steps && "id" in steps) into.push(steps);
  else for (const inner of steps || []) flatten(inner, into);
  return into;
}

function idsOf(steps: Steps): string[] {
  return flatten(steps).map(({ id }) => id);
}

/** A plan's steps, while ordering rules add needs to them. */
export class Graph {
  private readonly steps = new Map<string, ClusterStep>();

  add<Added extends Steps>(steps: Added): Added {
    for (const step of flatten(steps)) this.steps.set(step.id, step);
    return steps;
  }

  all(): ClusterStep[] {
    return [...this.steps.values()];
  }

  /** Those of the named steps that are planned for these nodes. */
  of(plans: readonly { node: { name: string } }[], ...names: NodeStepName[]): ClusterStep[] {
    return plans.flatMap(({ node }) => names.flatMap((name) => this.steps.get(nodeStepId(node, name)) ?? []));
  }

  ofCluster(...names: ClusterStepName[]): ClusterStep[] {
    return names.flatMap((name) => this.steps.get(clusterStepId(name)) ?? []);
  }

  /** Whether `step` needs any of `others`, directly or through other steps. */
  waitsFor({ id }: ClusterStep, others: Steps): boolean {
    const needs = new Set(this.steps.get(id)?.needs);
    for (const need of needs) for (const next of this.steps.get(need)?.needs ?? []) needs.add(next);
    return idsOf(others).some((other) => needs.has(other));
  }

  /** An ordering rule: none of `held` starts until all of `needs` have succeeded. */
  hold(...held: Steps[]): { until(...needs: Steps[]): void } {
    return {
      until: (...needs) => {
        const ids = idsOf(needs);
        for (const id of idsOf(held)) {
          const step = this.steps.get(id);
          if (!step) throw new Error(`a rule holds ${id}, which is not in the plan`);
          this.steps.set(id, { ...step, needs: step.needs.concat(ids) });
        }
      },
    };
  }

  /**
   * A step that does nothing, and succeeds once all of `needs` have, or `enough` of them.
   * Where many steps wait for many others, it keeps the number of edges linear.
   */
  gate(
    name: ClusterStepName | ClusterSeriesName,
    title: string,
    needs: Steps,
    enough?: number,
  ): ClusterStep | undefined {
    const ids = [...new Set(idsOf(needs))];
    if (ids.length === 0) return undefined;
    const some = enough === undefined ? {} : { enough: Math.min(enough, ids.length) };
    return this.add({ ...clusterStep(name, title, async () => {}), needs: ids, ...some });
  }
}

/** Stages that run one at a time. A failure stops all that come after it. */
export class Sequence {
  private readonly graph: Graph;
  /** What the next stage waits for. */
  end: Steps;

  constructor(graph: Graph) {
    this.graph = graph;
  }

  /** Adds a stage that begins with `first`, and is over when `last` is. */
  next(first: Steps, last: Steps): void {
    this.graph.hold(first).until(this.end);
    this.end = last;
  }

  /** The next stage also waits for these, which themselves do not wait for the sequence. */
  waitFor(...steps: Steps[]): void {
    this.end = [this.end, steps];
  }
}
