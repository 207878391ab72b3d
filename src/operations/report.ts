import { GarboardError, messageOf } from "../errors.ts";
import { checkOutput, writePrivate } from "../os/files.ts";
import { renderReport, type Verdict } from "../pictures/report.ts";
import { Timeline } from "../pictures/timeline.ts";
import type { Event, Options } from "../reconcile/types.ts";

/** Runs any verb, and writes its steps to `file` as an HTML page, also if it fails or is interrupted. */
export async function withReport<O extends Options, T>(
  file: string,
  options: O,
  verb: (options: O) => Promise<T>,
  verdictOn?: (result: T) => Verdict,
): Promise<T> {
  await checkOutput(file);
  const timeline = new Timeline();
  const clusters = new Set<string>();
  const [began, zero] = [new Date(), performance.now()];
  const onEvent = (event: Event): void => {
    if (event.type === "plan") {
      clusters.add(event.plan.cluster);
      timeline.plan(event.plan.steps);
    } else if (event.type === "run-started") timeline.beginPass();
    else if ("step" in event) timeline.note(event, performance.now() - zero);
    options.onEvent?.(event);
  };
  let errors: string[] = [];
  let verdict: Verdict | undefined;
  try {
    const result = await verb({ ...options, onEvent });
    verdict = verdictOn?.(result);
    return result;
  } catch (error) {
    const problems = error instanceof GarboardError ? error.problems : [];
    errors = [messageOf(error), ...problems.map(({ message }) => message)];
    throw error;
  } finally {
    const ms = performance.now() - zero;
    timeline.close(ms);
    const title = [...clusters].join(", ") || "garboard";
    // What became of the cluster matters more than the page.
    await writePrivate(file, renderReport({ title, began, ms, timeline, errors, verdict })).catch((error: unknown) =>
      options.onEvent?.({ type: "warning", problem: { message: `cannot write ${file}: ${messageOf(error)}` } }),
    );
  }
}
