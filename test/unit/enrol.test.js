import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { readBundle } from "../../src/enrol/forms.ts";
import { archiveOf, content, written } from "../support/bundle-archive.js";
import { scratch } from "../support/files.js";
import { start, succeeded } from "../support/run.js";
import { bundleFor, fileOf } from "../support/world.js";

/** Runs bootstrap.sh's `prepare_files` for h2, with the cluster's answer at hand. `read` gives a file of the node's. */
async function prepareFiles({ entries, withheld }) {
  const [bundle, work] = [scratch(), scratch()];
  for (const { name, content } of entries) {
    mkdirSync(dirname(join(bundle, name)), { recursive: true });
    writeFileSync(join(bundle, name), content);
  }
  const data = Object.fromEntries([...withheld].map(([digest, bytes]) => [digest, bytes.toString("base64")]));
  writeFileSync(join(work, "secrets"), JSON.stringify({ data }));
  writeFileSync(join(work, "facts"), "cpus 4\n");
  const script = `. "$BUNDLE/settings"; . "$BUNDLE/enrol/run.sh"; . "$BUNDLE/enrol/install.sh"
    FILES=$BUNDLE/lists/$(awk 'NR == 1 { print $(NF - 1) }' "$BUNDLE/profiles")
    NAME=h2 ADDRESS=10.0.0.2 SECOND_ADDRESS=
    prepare_files`;
  const result = await start(["sh", "-euc", script], { env: { BUNDLE: bundle, WORK: work } }).done;
  const read = (path) => {
    const lines = readFileSync(join(work, "files/list"), "utf8").split("\n");
    return readFileSync(join(work, "files", lines.find((line) => line.endsWith(` ${path}`)).split(" ")[0]), "utf8");
  };
  return { result, read };
}

test("a file that a worker gets from the cluster has the worker's own name and address filled in", async () => {
  const path = "/etc/kubernetes/bootstrap/proxy.env";
  const file = await fileOf([1], [2]);
  const archive = archiveOf(file, 1);
  expect(archive.entries.filter(({ content }) => content.includes("hunter2"))).toEqual([]);
  const { result, read } = await prepareFiles(archive);
  succeeded(result);
  expect(read(path)).toContain(",h2,10.0.0.2,");
  expect(read(path)).toBe(bundleFor(file, 1, { content })[path].content);
});

test("such a file is refused if the cluster has other bytes for it", async () => {
  const { entries, withheld } = archiveOf(await fileOf([1], [2]), 1);
  const changed = new Map([...withheld.keys()].map((digest) => [digest, Buffer.from("HTTP_PROXY=")]));
  const { result } = await prepareFiles({ entries, withheld: changed });
  expect(result.stderr).toContain("the cluster has lost this bundle's /etc/kubernetes/bootstrap/proxy.env");
});

test.each([
  ["control plane", 0],
  ["worker", 1],
])("a %s's bundle has every library that its steps use", async (_, group) => {
  const { entries } = archiveOf(await fileOf([1], [2]), group);
  const steps = entries.filter(({ name }) => name.startsWith("steps/"));
  const used = steps.flatMap(({ content }) => content.match(/(?<=^# uses: ).*/gm) ?? []);
  expect(used).toContain("kubeadm");
  expect(used.filter((library) => !steps.some(({ name }) => name === `steps/${library}.sh`))).toEqual([]);
});

test("a worker's user data fits into the 65,535 characters of base64 that OpenStack takes", async () => {
  const userData = await written(archiveOf(await fileOf([1], [2]), 1, true).entries, { cloudInit: true });
  // That is 49,151 bytes, of which a real image and cluster file need some more than this one.
  expect(gzipSync(userData).length).toBeLessThan(47_000);
});

describe("reading a bundle", () => {
  const unsealed = readFileSync(new URL("golden/unsealed-user-data.yaml", import.meta.url));
  const made = async (form) => written(archiveOf(await fileOf([1], [2]), 1, true).entries, form);
  const range = (from, to, step) => Array.from({ length: Math.ceil((to - from) / step) }, (_, i) => from + i * step);
  const forms = {
    "a tar": () => made({}),
    "user data": () => made({ cloudInit: true }),
    "a tar from before seals": () => gunzipSync(Buffer.from(/content: (.*)/.exec(unsealed)[1], "base64")),
    "user data from before seals": () => unsealed,
  };

  test.each(Object.keys(forms))("takes %s, and notices a flipped bit in any part of it", async (form) => {
    const [bytes, path] = [await forms[form](), join(scratch(), "bundle")];
    const read = (content) => {
      writeFileSync(path, content);
      return readBundle(path);
    };
    expect(await read(bytes)).toMatchObject({ cluster: "prod", role: "worker" });

    // A tar begins with a header, whose checksum is at 148, and with bootstrap.sh, its padding and bundle.json.
    const start = form.includes("tar") ? [...range(148, 156, 1), ...range(0, 4096, 97)] : range(0, 110, 7);
    const places = [...start, ...range(4096, bytes.length, 9973), ...range(bytes.length - 400, bytes.length, 21)];
    const unnoticed = [];
    for (const place of places) {
      const flipped = Buffer.from(bytes);
      flipped[place] ^= 1 << (place % 8);
      const outcome = await read(flipped).catch((error) => error);
      if (outcome.code !== "invalid-file") unnoticed.push(place);
    }
    expect(unnoticed).toEqual([]);
  });

  test("bootstrap.sh refuses to run once a bit of its own has flipped", async () => {
    const folder = scratch();
    succeeded(await start(["tar", "-xf", "-", "-C", folder], { input: await made({}) }).done);
    const script = join(folder, "bootstrap.sh");
    expect(succeeded(await start(["sh", script, "--help"]).done)).toContain("Makes this machine a node");
    writeFileSync(script, readFileSync(script, "utf8").replace("umask 077", "umask 076"));
    expect((await start(["sh", script, "--help"]).done).stderr).toContain("this bundle is cut off or damaged");
  });
});
