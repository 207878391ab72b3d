import { stringify } from "yaml";
import type { Addon } from "../../addons/addon.ts";
import { mergeValues } from "../../addons/chart-tree.ts";
import { count, GarboardError, type Problem } from "../../errors.ts";
import { MASK } from "../../masking.ts";
import { isRecord } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { FieldValue, Unmanaged, UnmanagedObject, UnmanagedRelease } from "./unmanaged.ts";

// Decides whether an add-on may take over unmanaged objects or a release, and describes that for the plan.

const MOST_LINES = 40;

export function namesOf(settings: FieldValue[]): string {
  return formatList(
    settings.map(({ path }) => path.join(".")),
    8,
  );
}

function indented(lines: string[]): string {
  return lines.map((line) => `\n    ${line}`).join("");
}

/** YAML for the cluster file that keeps these values. A secret is replaced by a reference to a variable. */
function linesOfValues(lost: FieldValue[]): string[] {
  const sourced = (value: unknown, path: string[]): unknown => {
    if (typeof value === "string" && value.includes(MASK))
      return {
        env: path
          .join("_")
          .replace(/\W|^(?=\d)/g, "_")
          .toUpperCase(),
      };
    if (Array.isArray(value)) return value.map((one, i) => sourced(one, [...path, String(i)]));
    if (!isRecord(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, one]) => [key, sourced(one, [...path, key])]));
  };
  const nested = ({ path, value, isSecret }: FieldValue): unknown =>
    [isSecret ? "secretValues" : "values", ...path].reduceRight(
      (inner, key) => ({ [key]: inner }),
      sourced(value, path),
    );
  return stringify(mergeValues(...lost.map(nested)), { version: "1.1", lineWidth: 0 })
    .trimEnd()
    .split("\n");
}

function guardRelease({ name, namespace }: Addon, { otherChart, lost }: UnmanagedRelease): Problem[] {
  const release = `the Helm release ${namespace}/${name}, which garboard did not install,`;
  const anyway = "To replace it all the same, add `overwrite: [release]`.";
  const pin = otherChart?.version ? ` (\`version: ${otherChart.version}\`)` : "";
  const problems = [
    otherChart && {
      message: `${release} runs ${otherChart.what}`,
      hint: `take it over with the chart that it runs${pin}, and change that afterwards; or give the add-on another name. ${anyway}`,
    },
    lost.length > 0 && {
      message: `${release} has values that the add-on would wipe: ${namesOf(lost)}`,
      hint: `add these lines to the add-on ${name}. \`helm get values\` shows the secrets, and \`null\` drops a value. ${anyway}${indented(linesOfValues(lost))}`,
    },
  ];
  return problems.filter((problem) => !!problem);
}

function guardObject({ name, chart }: Addon, { label, replaced, isHook }: UnmanagedObject): Problem {
  if (isHook) {
    return {
      message: `${label}, which garboard did not make, would be deleted for a hook of the add-on ${name}`,
      hint: `give one of the two another name. Or, to replace it, add \`overwrite: [${JSON.stringify(label)}]\` to the add-on.`,
    };
  }
  const lines = replaced.map(
    ({ path, value }) => `${path.join(".")}: ${value === MASK ? MASK : JSON.stringify(value).slice(0, 400)}`,
  );
  const shown =
    lines.length > MOST_LINES ? [...lines.slice(0, MOST_LINES), `and ${lines.length - MOST_LINES} more`] : lines;
  const keep = chart ? "have the chart's values set" : "put into its manifest";
  return {
    message: `${label}, which garboard did not make, has ${count(replaced.length, "value")} that the add-on ${name} would replace`,
    hint: `${keep} what it has now${chart ? ", and" : ". Or, to replace that,"} add \`overwrite: [${JSON.stringify(label)}]\` to the add-on. It has:${indented(shown)}`,
  };
}

/** One problem for each value that would be lost, unless `overwrite` allows it. */
export function guardTakeOver(addon: Addon, { release, objects }: Unmanaged): Problem[] {
  const { overwrite = [] } = addon;
  if (release && overwrite.includes("release")) return [];
  const unaccounted = objects.filter(
    ({ label, replaced, isStock, isHook }) =>
      (isHook || (replaced.length > 0 && !isStock)) && !overwrite.includes(label),
  );
  return [...(release ? guardRelease(addon, release) : []), ...unaccounted.map((one) => guardObject(addon, one))];
}

/** As `guardTakeOver`, for a step, which can fail with one problem only. */
export function assertTakeOver(addon: Addon, unmanaged: Unmanaged): void {
  const [first, ...more] = guardTakeOver(addon, unmanaged);
  if (!first) return;
  const rest = more.map(({ message, hint }) => `\n  Also, ${message}: ${hint}`);
  throw new GarboardError("refused", first.message, { hint: [first.hint, ...rest].join("") });
}

export function describeTakeOver({ namespace, name }: Addon, { release, objects }: Unmanaged): string[] {
  const what = release
    ? `the Helm release ${namespace}/${name}`
    : formatList(
        objects.map(({ label }) => label),
        8,
      );
  const reasons = [
    `take over ${what}${release?.isCurrent ? " as it is" : ""}, and keep a copy`,
    release?.otherChart && `replace ${release.otherChart.what}`,
    release?.lost.length && `wipe the values ${namesOf(release.lost)}`,
    release?.changed.length && `set the values ${formatList(release.changed, 8)}`,
    release && !release.isCurrent && "Helm upgrades it, and what the chart then lacks is deleted",
    ...objects.map(({ label, replaced }) => replaced.length > 0 && `replace ${namesOf(replaced)} of ${label}`),
  ];
  return reasons.filter((reason) => typeof reason === "string");
}
