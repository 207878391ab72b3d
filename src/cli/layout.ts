import type { Help } from "@commander-js/extra-typings";

// Fitting plain text into a terminal's width.

/** Breaks at spaces only, so a path or a digest stays whole. */
export function wrap(text: string, columns: number): string[] {
  const lines: string[] = [];
  for (const word of text.split(" ")) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + word.length < columns) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word);
  }
  return lines;
}

/** Leaves out the middle, since a URL's end says more than that. */
export function shorten(text: string, columns: number): string {
  const head = Math.floor((columns - 3) / 3);
  return text.length <= columns ? text : `${text.slice(0, head)}...${text.slice(head + 3 - columns)}`;
}

/** Columns that do not fit go on an indented line below their row. */
export function alignColumns(rows: string[][], columns: number): string[] {
  const widths = (rows[0] ?? []).map((_, i) => rows.reduce((most, row) => Math.max(most, row[i]?.length ?? 0), 0));
  const bands: number[][] = [[]];
  let used = 0;
  for (const [i, width] of widths.entries()) {
    if (i > 0 && used + width > columns) {
      bands.push([]);
      used = 4;
    }
    bands.at(-1)?.push(i);
    used += width + 2;
  }
  return rows.flatMap((row) =>
    bands.flatMap((band, n) => {
      const line = band
        .map((i) => (row[i] ?? "").padEnd(widths[i] ?? 0))
        .join("  ")
        .trimEnd();
      return n === 0 ? line : line === "" ? [] : wrap(line, columns - 4).map((part) => `    ${part}`);
    }),
  );
}

/** A flag or a command in the help. Where its description has no room beside it, that goes below. */
export function formatHelpItem(term: string, termWidth: number, description: string, help: Help): string {
  const { helpWidth: columns = 80 } = help;
  const isBeside = columns - termWidth >= 34;
  const indent = isBeside ? termWidth + 4 : 6;
  const lines = description ? wrap(description, columns - indent) : [];
  const head = isBeside ? `  ${term.padEnd(termWidth)}  ${lines.shift() ?? ""}`.trimEnd() : `  ${term}`;
  return [head, ...lines.map((line) => " ".repeat(indent) + line)].join("\n");
}
