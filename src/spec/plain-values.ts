import { dig, isRecord } from "../os/data.ts";
import type { Path, SourceDocument } from "./yaml.ts";

/** What Kubernetes and Helm take unquoted text for. Dates and times stay text. */
function plainValue(text: string): unknown {
  if (/^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/.test(text)) return true;
  if (/^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/.test(text)) return false;
  const [, sign, digits = ""] = /^([-+]?)([\d.].*)$/.exec(text) ?? [];
  const bare = digits.replaceAll("_", "").replace(/^0(?=[0-7]+$)/, "0o");
  const number = /^(0[xob][\da-f]+|(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?)$/i.test(bare) ? Number(bare) : Number.NaN;
  if (!Number.isFinite(number)) return text;
  return sign === "-" ? -number : number;
}

/** The value at `path`, with the numbers and booleans that kubectl would find in it. */
export function typedValue(document: SourceDocument, path: Path = []): unknown {
  const visit = (value: unknown, at: Path): unknown => {
    if (Array.isArray(value)) return value.map((item, i) => visit(item, [...at, i]));
    if (isRecord(value)) {
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, visit(item, [...at, key])]));
    }
    const typed = typeof value === "string" ? plainValue(value) : value;
    return typed === value || document.isPlain(at) ? typed : value;
  };
  return visit(dig(document.value, ...path), path);
}
