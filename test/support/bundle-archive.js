import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { makeArchive } from "../../src/enrol/archive.ts";
import { writeBundle } from "../../src/enrol/forms.ts";
import { openBundle, readSettings } from "../../src/enrol/machine/bundle.ts";
import { chooseIdentity } from "../../src/enrol/machine/identity.ts";
import { planMachine } from "../../src/enrol/machine/plan.ts";
import { scratch } from "./files.js";
import { imageOf, keys } from "./world.js";

/** A thin bundle for a group of a made-up cluster. It expired long ago. */
export function archiveOf({ cluster }, group, changes = {}) {
  return makeArchive({
    cluster,
    keys,
    content: { files: new Map() },
    status: {},
    clusterId: "00000000-0000-0000-0000-000000000000",
    variants: imageOf().variants,
    group: cluster.spec.groups[group],
    controlPlanes: [{ name: "h1", role: "control-plane", nodeAddress: "10.0.0.1" }],
    ticket: { id: "abcdef", group: "g", created: "2026-01-01T00:00:00Z", expires: "2026-01-02T00:00:00Z" },
    token: "abcdef.0123456789abcdef",
    addons: [],
    programs: { archive: Buffer.from("a program"), fetcher: "its fetcher" },
    url: "https://files.test/image",
    isUserData: false,
    ...changes,
  });
}

export async function written(entries, form) {
  const out = join(scratch(), "bundle");
  await writeBundle(entries, out, form, new AbortController().signal, async () => {});
  return readFileSync(out);
}

/** What the program in a bundle plans on a machine with these facts. */
export async function planOnMachine({ entries, withheld }, facts, { flags = {}, notes, live } = {}) {
  const folder = scratch();
  for (const { name, content } of entries) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  const bundle = await openBundle(folder, scratch());
  const wanted = await readSettings(bundle, withheld);
  const identity = chooseIdentity(bundle, flags, facts, { sourceAddress: facts.addresses[0].address, ...notes });
  return planMachine(bundle, wanted, { ...identity, settings: wanted.settings }, { live, pods: [] }, Date.now());
}
