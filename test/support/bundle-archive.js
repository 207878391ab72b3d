import { readFileSync } from "node:fs";
import { join } from "node:path";
import { makeArchive } from "../../src/enrol/archive.ts";
import { writeBundle } from "../../src/enrol/forms.ts";
import { scratch } from "./files.js";
import { imageOf, keys } from "./world.js";

const PROXY = "http://user:hunter2@proxy.test:3128";
export const content = { files: new Map(), httpProxy: PROXY };

/** A thin bundle for a group of a made-up cluster. It expired long ago. */
export function archiveOf({ cluster }, group, isTerse = false) {
  return makeArchive({
    isTerse,
    cluster,
    keys,
    content,
    status: {},
    clusterId: "00000000-0000-0000-0000-000000000000",
    variants: imageOf().variants,
    group: cluster.spec.groups[group],
    controlPlanes: [{ name: "h1", role: "control-plane", nodeAddress: "10.0.0.1" }],
    ticket: { id: "abcdef", group: "g", created: "2026-01-01T00:00:00Z", expires: "2026-01-02T00:00:00Z" },
    token: "abcdef.0123456789abcdef",
    seeds: [],
    addons: [],
    url: "https://files.test/image",
  });
}

export async function written(entries, form) {
  const out = join(scratch(), "bundle");
  await writeBundle(entries, out, form, new AbortController().signal, async () => {});
  return readFileSync(out);
}
