import { mkdir, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { parse } from "yaml";
import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { type Descriptor, manifestSchema, parseJson } from "../image/format.ts";
import type { ImageStore } from "../image/store.ts";
import type { KubeObject } from "../kube/objects.ts";
import { filesIn, ifExists, readSlice, withScratch } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { attempt, lastLines } from "../os/process.ts";
import type { AddonEntry } from "../spec/addons.ts";
import { isUrl, resolvePlace, showPlace } from "../spec/places.ts";
import { parseReference } from "../spec/reference.ts";
import { type Addon, helmFiles, isSameVersion, LARGEST_ADDON } from "./addon.ts";
import { readFileOrUrl, tooLarge } from "./fetch.ts";
import { renderedObjects } from "./manifests.ts";

const CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const LARGEST_INDEX = 64_000_000;

const indexSchema = z.object({
  entries: z.record(
    z.string(),
    z.array(z.object({ version: z.string(), urls: z.array(z.string()), digest: z.string().optional() })),
  ),
});

/** A chart's files. One from a repository is fetched once for each version. */
export async function readChart(
  imageStore: ImageStore,
  { chart = "", repo, version = "" }: AddonEntry,
): Promise<Addon["chart"]> {
  const packed = (bytes: Buffer): Addon["chart"] => {
    if (bytes.toString("hex", 0, 2) === "1f8b") return { "chart.tgz": bytes.toString("base64") };
    throw new GarboardError("invalid-file", `${showPlace(chart)} is not a packed chart`, {
      hint: "name its folder, or its .tgz.",
    });
  };
  if (repo || chart.startsWith("oci:")) {
    const { cache } = imageStore;
    const key = ["chart", repo, chart, version];
    const known = await cache.recall<Descriptor>(key);
    if (known) await cache.dropDamaged([known.digest]);
    const fetch = (): Promise<Descriptor> =>
      repo ? fromRepo(imageStore, repo, chart, version) : fromRegistry(imageStore, chart, version);
    return packed(await readSlice(cache.blobs.slice(await cache.once(key, fetch))));
  }
  if (isUrl(chart) || !(await ifExists(stat(chart)))?.isDirectory())
    return packed(await readFileOrUrl(imageStore, chart));

  const names = await filesIn(chart);
  if (!names.includes("Chart.yaml")) {
    throw new GarboardError("invalid-file", `${chart} has no Chart.yaml`, {
      hint: "name a chart's folder, or use `manifests`.",
    });
  }
  const files: Record<string, string> = {};
  let size = 0;
  for (const name of names) {
    const bytes = await readFileOrUrl(imageStore, join(chart, name));
    size += bytes.length;
    if (size > LARGEST_ADDON) throw tooLarge(chart);
    files[`chart/${name}`] = bytes.toString("base64");
  }
  return files;
}

async function fromRepo(imageStore: ImageStore, repo: string, name: string, version: string): Promise<Descriptor> {
  const url = `${repo.replace(/\/$/, "")}/index.yaml`;
  const text = String(await imageStore.read(url, LARGEST_INDEX));
  let entries: z.output<typeof indexSchema>["entries"];
  try {
    ({ entries } = indexSchema.parse(parse(text, { schema: "failsafe", uniqueKeys: false, logLevel: "error" })));
  } catch {
    throw new GarboardError("download", `${showPlace(url)} is not a chart repository's index`, {
      hint: "check `repo`.",
    });
  }
  const releases = Object.hasOwn(entries, name) ? entries[name] : undefined;
  const release = releases?.find((one) => isSameVersion(one.version, version));
  if (!release?.urls[0]) {
    const offered = formatList(releases?.map((one) => one.version) ?? Object.keys(entries));
    throw new GarboardError("not-found", `${showPlace(repo)} has no chart ${name} ${version}`, {
      hint: `it has ${offered}.`,
    });
  }
  const place =
    resolvePlace(url, release.urls[0]) + (release.digest ? `#sha256=${release.digest.replace("sha256:", "")}` : "");
  return place.startsWith("oci:")
    ? fromRegistry(imageStore, place.replace(/#.*/, ""), version)
    : imageStore.cache.blobs.bytes(CHART_LAYER, await readFileOrUrl(imageStore, place));
}

function fromRegistry(imageStore: ImageStore, chart: string, version: string): Promise<Descriptor> {
  const reference = parseReference(chart.slice("oci://".length));
  if (!reference?.host)
    throw new GarboardError("invalid-file", `${showPlace(chart)} names no chart`, { hint: "write oci://HOST/PATH." });
  return imageStore.pull(reference, async (repository) => {
    // A tag cannot hold a plus sign.
    const { bytes } = await repository.manifest(reference.digest ?? version.replaceAll("+", "_"));
    const layer = parseJson(manifestSchema, bytes, chart).layers.find(({ mediaType }) => mediaType === CHART_LAYER);
    if (!layer) throw new GarboardError("bad-image", `${chart} is not a Helm chart`, { hint: "check the name." });
    if (layer.size > LARGEST_ADDON) throw tooLarge(chart);
    await imageStore.blob(repository, layer);
    return layer;
  });
}

/** Renders a chart with the `helm` binary, without a cluster. */
export function renderChart(
  { options }: ImageStore,
  helm: string,
  addon: Addon,
  kubernetes: string,
): Promise<KubeObject[]> {
  return withScratch(options.cache, async (scratch) => {
    const cwd = join(scratch, "private");
    const files = helmFiles(addon);
    for (const { name, content } of files) {
      await mkdir(dirname(join(cwd, name)), { recursive: true, mode: 0o700 });
      await writeFile(join(cwd, name), content);
    }
    const values = files.filter(({ name }) => name.startsWith("values/")).map(({ name }) => `--values=${name}`);
    const chart = addon.chart?.["chart.tgz"] ? "./chart.tgz" : "./chart";
    const flags = [`--namespace=${addon.namespace}`, `--kube-version=${kubernetes}`, "--skip-tests", ...values];
    const env = { PATH: process.env.PATH, HOME: cwd };
    const result = await attempt([helm, "template", addon.name, chart, ...flags], { cwd, env, signal: options.signal });
    if (result.status === 0) return renderedObjects(result.stdout);
    throw new GarboardError("invalid-file", `Helm cannot render the chart of ${addon.name}`, {
      log: lastLines(result.stderr),
      hint: "correct the chart or its values.",
    });
  });
}
