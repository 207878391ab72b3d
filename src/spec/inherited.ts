import { dig, isRecord } from "../os/data.ts";
import { LIMITS, pastLimit } from "./limits.ts";
import type { SourceDocument } from "./yaml.ts";

// A short file can give thousands of hosts many settings each. A plan holds every setting once per host, so that is limited.

const COUNTED = ["labels", "taints", "sysctls", "files"];

function lengthOf(value: unknown): number {
  return Array.isArray(value) ? value.length : isRecord(value) ? Object.keys(value).length : 0;
}

function charactersIn(value: unknown): number {
  if (typeof value === "string") return value.length;
  if (Array.isArray(value)) return value.reduce((sum: number, item) => sum + charactersIn(item), 0);
  return Object.entries(value ?? {}).reduce((sum, [key, item]) => sum + key.length + charactersIn(item), 0);
}

function listAt(value: unknown, key: string): unknown[] {
  const list = dig(value, key);
  return Array.isArray(list) ? list : [];
}

/** Files' contents and scripts do not count, since hosts share one copy of them. */
function weigh(owner: unknown): { settings: number; text: number } {
  const flags = Object.values(dig(owner, "overrides") ?? {}).map((component) => dig(component, "flags"));
  const paths = listAt(owner, "files").map((file) => dig(file, "path"));
  const texts = ["name", "ssh", "labels", "taints", "sysctls", "kubelet", "runtimes", "overrides"].map((key) =>
    dig(owner, key),
  );
  return {
    settings: [...COUNTED.map((key) => dig(owner, key)), ...flags].reduce((sum: number, one) => sum + lengthOf(one), 0),
    text: charactersIn([paths, texts]),
  };
}

/** Reads the document as typed, before anything is worked out for each host. */
export function refuseTooMuchInherited(document: SourceDocument): void {
  const spec = dig(document.value, "spec");
  const ssh = charactersIn(dig(spec, "ssh"));
  let [settings, text] = [0, 0];
  for (const [index, group] of listAt(spec, "groups").entries()) {
    const written = dig(group, "size");
    const size = listAt(group, "hosts").length + (typeof written === "string" ? Math.max(Number(written) || 0, 0) : 0);
    const shared = weigh(group);
    settings += size * shared.settings;
    text += ssh + size * (ssh + shared.text);
    const at = document.locate(["spec", "groups", index]);
    const hint =
      "put bulk into a file's content, such as one in /etc/sysctl.d, or split the hosts into several clusters.";
    if (settings > LIMITS.inherited) {
      const message = `hosts inherit more than the limit of ${LIMITS.inherited} labels, taints, sysctls, flags and files in all`;
      throw pastLimit(message, at, hint);
    }
    if (text > LIMITS.text) {
      throw pastLimit(`hosts inherit more than the limit of ${LIMITS.text / 2 ** 20} MiB of settings in all`, at, hint);
    }
  }
}
