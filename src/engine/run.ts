import { setMaxListeners } from "node:events";
import { count, GarboardError, messageOf, type Problem, toProblem } from "../errors.ts";
import { formatDuration } from "../os/format.ts";
import { retry } from "./retry.ts";
import type { Step, StepControl, StepEvent, StepInfo } from "./step.ts";

export interface RunOptions {
  signal: AbortSignal;
  emit(event: StepEvent): void;
  /** How many steps of each pool may run at once. Steps without a pool are in "default". */
  limits?: Record<string, number>;
  firstRetryDelay?: number;
}

const DEFAULT_LIMIT = 64;
const DEFAULT_DEADLINE = 5 * 60_000;
const RECOVERY_DEADLINE = 15 * 60_000;
const ATTEMPTS = 6;

interface Vertex<Context> {
  step: Step<Context>;
  info: StepInfo;
  order: number;
  unmet: number;
  dependants: Vertex<Context>[];
  /** How many of the steps that it follows are not over. */
  ahead: number;
  followers: Vertex<Context>[];
  /** How many more of its needs may fail. Below zero, it is skipped. */
  spare: number;
}

/** Runs every step whose needs succeed, then throws if any failed. Once aborted, it starts nothing more. */
export async function runSteps<Context>(
  steps: readonly Step<Context>[],
  context: Context,
  options: RunOptions,
): Promise<void> {
  const vertices = link(steps);
  const pools = new Map<string, { running: number; limit: number; ready: Vertex<Context>[] }>();
  const problems: Problem[] = [];
  let running = 0;
  setMaxListeners(0, options.signal);

  const enqueue = (vertex: Vertex<Context>): void => {
    const name = vertex.step.pool ?? "default";
    const pool = pools.get(name) ?? { running: 0, limit: options.limits?.[name] ?? DEFAULT_LIMIT, ready: [] };
    pools.set(name, pool);
    // Sorted backwards, so the next step to run gets popped.
    pool.ready.splice(pool.ready.findLastIndex((other) => other.order > vertex.order) + 1, 0, vertex);
  };

  const release = ({ followers }: Vertex<Context>): void => {
    for (const next of followers.toReversed()) if (--next.ahead === 0 && next.unmet <= 0) enqueue(next);
  };

  const settle = (vertex: Vertex<Context>, problem: Problem | undefined): void => {
    release(vertex);
    if (!problem) {
      for (const next of vertex.dependants.toReversed()) if (--next.unmet === 0 && next.ahead === 0) enqueue(next);
    } else if (!options.signal.aborted) {
      problems.push(problem);
      for (const skipped of skipDependants(vertex)) {
        options.emit({ type: "step-skipped", step: skipped.info, because: vertex.info.id });
        release(skipped);
      }
    }
  };

  await new Promise<void>((resolve, reject) => {
    const advance = (): void => {
      for (const pool of pools.values()) {
        while (!options.signal.aborted && pool.running < pool.limit) {
          const vertex = pool.ready.pop();
          if (!vertex) break;
          pool.running++;
          running++;
          runStep(vertex, context, options)
            .then((problem) => {
              pool.running--;
              running--;
              if (!problem && vertex.step.opensPool) pool.limit = DEFAULT_LIMIT;
              settle(vertex, problem);
              advance();
            })
            .catch(reject);
        }
      }
      if (running === 0) resolve();
    };
    for (const vertex of vertices.toReversed()) if (vertex.unmet === 0 && vertex.ahead === 0) enqueue(vertex);
    advance();
  });

  options.signal.throwIfAborted();
  if (problems.length > 0) throw new GarboardError("failed", `${count(problems.length, "step")} failed`, { problems });
}

/** Throws on a repeated id, an unknown need or a cycle: each is a fault in a planner. */
function link<Context>(steps: readonly Step<Context>[]): Vertex<Context>[] {
  const byId = new Map<string, Vertex<Context>>();
  for (const [order, step] of steps.toSorted((a, b) => (a.rank ?? 0) - (b.rank ?? 0)).entries()) {
    if (byId.has(step.id)) throw new Error(`two steps have the id ${step.id}`);
    const info = { id: step.id, title: step.title, host: step.host };
    const unmet = step.enough ?? step.needs.length;
    const [spare, ahead] = [step.needs.length - unmet, step.follows?.length ?? 0];
    byId.set(step.id, { step, info, order, unmet, dependants: [], spare, ahead, followers: [] });
  }
  const vertices = [...byId.values()];
  for (const vertex of vertices) {
    const earlier = (id: string): Vertex<Context> => {
      const found = byId.get(id);
      if (!found) throw new Error(`step ${vertex.step.id} needs ${id}, which is not in the plan`);
      return found;
    };
    for (const id of vertex.step.needs) earlier(id).dependants.push(vertex);
    for (const id of vertex.step.follows ?? []) earlier(id).followers.push(vertex);
  }
  const unmet = vertices.map((vertex) => vertex.step.needs.length + vertex.ahead);
  const reached = vertices.filter((vertex) => unmet[vertex.order] === 0);
  for (const vertex of reached) {
    for (const next of [...vertex.dependants, ...vertex.followers]) {
      unmet[next.order] = (unmet[next.order] ?? 0) - 1;
      if (unmet[next.order] === 0) reached.push(next);
    }
  }
  const stuck = vertices.find((vertex) => unmet[vertex.order] !== 0);
  if (stuck) throw new Error(`step ${stuck.step.id} waits on a cycle`);
  return vertices;
}

function skipDependants<Context>(failed: Vertex<Context>): Vertex<Context>[] {
  const found = [failed];
  for (const vertex of found) {
    for (const next of vertex.dependants) if (next.spare-- === 0) found.push(next);
  }
  return found.slice(1);
}

async function runStep<Context>(
  { step, info }: Vertex<Context>,
  context: Context,
  options: RunOptions,
): Promise<Problem | undefined> {
  const { signal, emit } = options;
  const started = performance.now();
  emit({ type: "step-started", step: info });
  try {
    await persist(step, info, options, (control) => step.run(context, control));
    emit({ type: "step-done", step: info, ms: performance.now() - started });
    return undefined;
  } catch (error) {
    const problem = toProblem(error, step.host);
    if (signal.aborted) return problem;
    const { recover } = step;
    if (recover) {
      const outcome = await persist({ title: "roll back", deadline: RECOVERY_DEADLINE }, info, options, (control) =>
        recover(context, control),
      ).catch((failure: unknown) => `the rollback failed too: ${messageOf(failure)}.`);
      problem.hint = [outcome, problem.hint ?? []].flat().join(" ");
    }
    emit({ type: "step-failed", step: info, ms: performance.now() - started, problem });
    return problem;
  }
}

/** Runs an action with retries, within its deadline. */
async function persist<T>(
  step: Pick<Step<unknown>, "title" | "deadline">,
  info: StepInfo,
  { signal, emit, firstRetryDelay = 500 }: RunOptions,
  action: (control: StepControl) => Promise<T>,
): Promise<T> {
  const deadline = step.deadline ?? DEFAULT_DEADLINE;
  const controller = new AbortController();
  let reason: string | undefined;

  const interrupt = (): void => controller.abort(signal.reason);
  signal.addEventListener("abort", interrupt);
  const timer = setTimeout(() => {
    const message = `could not ${step.title} in ${formatDuration(deadline)}`;
    controller.abort(new GarboardError("deadline", reason ? `${message}; still waiting: ${reason}` : message));
  }, deadline);

  const control: StepControl = {
    signal: controller.signal,
    waiting(now) {
      if (now !== reason) emit({ type: "step-waiting", step: info, reason: now });
      reason = now;
    },
    progress(bytes, total) {
      timer.refresh();
      emit({ type: "step-progress", step: info, bytes, total });
    },
    log: (line) => emit({ type: "step-log", step: info, line }),
  };

  try {
    return await retry(() => action(control), {
      signal: controller.signal,
      attempts: ATTEMPTS,
      firstDelay: firstRetryDelay,
      onRetry: (attempt, error) => emit({ type: "step-retrying", step: info, attempt, reason: messageOf(error) }),
    });
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", interrupt);
  }
}
