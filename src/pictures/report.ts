import { count } from "../errors.ts";
import { asset } from "../os/files.ts";
import { formatDuration } from "../os/format.ts";
import { byHost } from "./graph.ts";
import type { Span, Timeline } from "./timeline.ts";

export interface Report {
  title: string;
  began: Date;
  ms: number;
  timeline: Timeline;
  /** Empty if the operation succeeded. */
  errors: string[];
  verdict?: Verdict | undefined;
}

/** For an operation that can run to its end and still have faults to tell of. */
export interface Verdict {
  /** Such as "Passed". */
  outcome: string;
  faults: string[];
  /** Rows of a heading and its text. */
  facts: [string, string][];
}

/** With more, each host shows as one line until it is opened. */
const MOST_OPEN_HOSTS = 12;
const TICKS = [0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => seconds * 1000);

function text(value: string): string {
  return value.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** One page with no script, which loads nothing. */
export function renderReport({ title, began, ms, timeline, errors, verdict }: Report): string {
  const path = timeline.criticalPath();
  const critical = new Set(path);
  const hosts = byHost(timeline.spans);
  const share = (time: number): string => `${((100 * time) / Math.max(ms, 1)).toFixed(3)}%`;
  const tick = TICKS.find((length) => ms / length <= 8) ?? ms / 8;
  const took = ({ start, end }: Pick<Span, "start" | "end">): string => formatDuration(end - start);

  const bar = (span: Span): string => {
    const tip = [`${span.title}: ${took(span)}, ${span.outcome}`, span.note ?? []].flat().join("\n");
    const place = `left:${share(span.start)};width:${share(span.end - span.start)}`;
    return `<i class="bar ${span.outcome}${critical.has(span) ? " critical" : ""}" style="${place}" title="${text(tip)}"></i>`;
  };
  const cells = (name: string, track: string, time: string): string =>
    `<span title="${text(name)}">${text(name)}</span><span class="track">${track}</span><span>${time}</span>`;
  const row = (span: Span): string =>
    `<div class="row${critical.has(span) ? " critical" : ""}" data-step="${text(span.id)}">${cells(span.title, bar(span), took(span))}</div>`;
  const sections = [...hosts].map(([host, spans]) => {
    const whole = { start: spans[0]?.start ?? 0, end: spans.reduce((last, { end }) => Math.max(last, end), 0) };
    const summary = `<summary class="row">${cells(host, spans.map(bar).join(""), took(whole))}</summary>`;
    return `<details${hosts.size <= MOST_OPEN_HOSTS ? " open" : ""}>${summary}\n${spans.map(row).join("\n")}</details>`;
  });
  const ticks = Array.from({ length: Math.ceil(ms / tick) }, (_, i) => i * tick).map(
    (time) => `<span class="tick" style="left:${share(time)}">${formatDuration(time).replace(".0s", "s")}</span>`,
  );
  const pathRows = path.map((span) => {
    const words = [
      `<td class="host">${text(span.host ?? "cluster")}</td>`,
      ...[span.title, span.note ?? ""].map((word) => `<td>${text(word)}</td>`),
    ];
    return `<tr><td class="time">${formatDuration(span.start)}</td><td class="time">${took(span)}</td>${words.join("")}</tr>`;
  });
  const facts = verdict?.facts.map(([heading, fact]) => `<tr><th>${text(heading)}</th><td>${text(fact)}</td></tr>`);
  const skipped = timeline.skipped > 0 ? `, and ${timeline.skipped} skipped` : "";
  const charts = `<h2>Timeline</h2>
<p>Orange bars and bold names are the critical path, and red bars failed. A click on a host opens or folds it.</p>
<div style="--tick:${share(tick)}"><div class="row axis">${cells("Step", ticks.join(""), "Took")}</div>
${sections.join("\n")}</div>
<h2>Critical path</h2>
<p>Each of these waited for the one before it. A gap between two is planning, a question, or a wait for a free slot.</p>
<table><tr><th>Began</th><th>Took</th><th>Host</th><th>Step</th><th></th></tr>
${pathRows.join("\n")}</table>`;

  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${text(title)}</title>
<style>${asset("report.css")}</style>
<h1>${text(title)}</h1>
<p>${text(verdict?.outcome ?? (errors.length > 0 ? "Stopped" : "Succeeded"))} after ${formatDuration(ms)}, with ${count(timeline.spans.length, "step")} run${skipped}.
It began at ${began.toISOString().slice(0, 19).replace("T", " ")} UTC.</p>
${[...errors, ...(verdict?.faults ?? [])].map((error) => `<p class="error">${text(error)}</p>`).join("\n")}
${facts ? `<table class="facts">${facts.join("\n")}</table>` : ""}
${path.length > 0 ? charts : ""}
</html>
`;
}
