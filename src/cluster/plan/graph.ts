import { after } from "../../engine/step.ts";
import type { ClusterStep } from "../steps/runtime.ts";

/** Steps, of which any may not have been planned. */
export type Needs = (ClusterStep | undefined)[];

/** A plan's steps, while needs are added to them. */
export class Graph {
  private readonly steps: Map<string, ClusterStep>;

  constructor(steps: ClusterStep[]) {
    this.steps = new Map(steps.map((step) => [step.id, step]));
  }

  all(): ClusterStep[] {
    return [...this.steps.values()];
  }

  of(plans: { node: { name: string } }[], ...kinds: string[]): ClusterStep[] {
    return plans.flatMap(({ node }) => kinds.flatMap((kind) => this.steps.get(`${node.name}/${kind}`) ?? []));
  }

  own(...names: string[]): ClusterStep[] {
    return names.flatMap((name) => this.steps.get(`cluster/${name}`) ?? []);
  }

  hold(held: Needs, ...needs: Needs): void {
    for (const { id } of held.filter((step) => step !== undefined)) {
      const step = this.steps.get(id);
      if (step) this.steps.set(id, after(step, ...needs));
    }
  }

  /** Makes a step need all others. A large plan has more of them than a call can take as arguments. */
  putLast(step: ClusterStep): void {
    this.steps.set(step.id, { ...step, needs: [...this.steps.keys()].filter((id) => id !== step.id) });
  }

  /** A step that does nothing but pass once `enough` of the others have, whichever they are. */
  gate(name: string, title: string, others: Needs, enough?: number): ClusterStep | undefined {
    const needs = [...new Set(others.flatMap((step) => step?.id ?? []))];
    if (needs.length === 0) return undefined;
    const some = enough === undefined ? {} : { enough: Math.min(enough, needs.length) };
    const step = { id: `cluster/${name}`, title, needs, ...some, run: async () => {} };
    this.steps.set(step.id, step);
    return step;
  }
}
