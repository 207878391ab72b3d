import { holdsSecret } from "../masking.ts";
import type { Path } from "../spec/yaml.ts";
import { type Draft, put, type Tree } from "./draft.ts";
import type { Field } from "./field.ts";

const LONGEST_PATH = 32;

/** Turns a list of arguments for `helm --set` into values. */
export function readHelmValues(draft: Draft, list: Field): Tree {
  const values: Tree = Object.create(null);
  for (const item of list.items()) {
    item.use();
    for (const setting of item.need().match(/(?:\\.|\{[^{}]*\}|[^,])+/gs) ?? []) {
      const [, key = "", text = ""] = /^([^=]+)=(.*)$/s.exec(setting) ?? [];
      const path = pathOf(key);
      if (path && !holdsSecret(key, text)) put(values, path, item.as(typed(text)));
      else {
        const why = path ? `${key} may be a secret, and none is printed` : "a part of it is not of the form a.b[0]=c";
        draft.notes.push(item.problem(`is not carried over in full: ${why}`, "put it in a file under `valuesFiles`."));
      }
    }
  }
  return values;
}

function pathOf(key: string): Path | undefined {
  const path: PropertyKey[] = [];
  for (const part of key.split(/(?<!\\)\./)) {
    const [, name, indices = ""] = /^([^[\]]+)((?:\[\d{1,2}\])*)$/.exec(part) ?? [];
    if (name === undefined || part.length > 300) return undefined;
    path.push(unescaped(name), ...(indices.match(/\d+/g) ?? []).map(Number));
  }
  return path.length > LONGEST_PATH ? undefined : path;
}

function unescaped(text: string): string {
  return text.replace(/\\(.)/gs, "$1");
}

/** Helm reads whole numbers without a leading zero, booleans, null and `{a,b}`. All else is text. */
function typed(text: string): unknown {
  if (/^\{[^{}]*\}$/.test(text)) return (text.slice(1, -1).match(/(?:\\.|[^,])+/gs) ?? []).map(typed);
  if (/^(true|false|null)$/i.test(text)) return JSON.parse(text.toLowerCase());
  return /^(0|-?[1-9]\d{0,14})$/.test(text) ? Number(text) : unescaped(text);
}
