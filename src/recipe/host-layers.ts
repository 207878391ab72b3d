import { stat } from "node:fs/promises";
import { basename, join, posix } from "node:path";
import { GarboardError } from "../errors.ts";
import { ADDED, type Descriptor } from "../image/format.ts";
import type { ImageStore } from "../image/store.ts";
import { type LayerContent, LayoutWriter } from "../image/writer.ts";
import { isOwnPath } from "../node/config.ts";
import { digestOf, filesIn, fingerprint, readSlice, wholeFile } from "../os/files.ts";
import type { TarEntry } from "../os/tar.ts";
import { hostPath, modeOf } from "../spec/fields.ts";
import type { HostFile, Recipe } from "../spec/recipe.ts";
import { type Draft, layerName } from "./draft.ts";

// A recipe's host files and OS packages.

function write({ cache, options }: ImageStore, content: LayerContent): Promise<Descriptor> {
  return new LayoutWriter(cache.folder, options.signal).files(content);
}

async function entriesOf({ path, from, content = "", mode }: HostFile): Promise<TarEntry[]> {
  if (!from) return [{ name: path.slice(1), content, mode: modeOf(mode ?? "644") }];
  const names = (await stat(from)).isDirectory() ? await filesIn(from) : [""];
  const entry = async (name: string): Promise<TarEntry> => {
    // Only the executable bit is kept, so that the builder's umask leaves no trace.
    const isExecutable = ((await stat(join(from, name))).mode & 0o100) !== 0;
    return {
      name: posix.join(path, name).slice(1),
      file: join(from, name),
      mode: modeOf(mode ?? (isExecutable ? "755" : "644")),
    };
  };
  return Promise.all(names.map(entry));
}

export async function addFiles(imageStore: ImageStore, recipe: Recipe, drafts: Draft[]): Promise<void> {
  const owners: Record<string, string[]> = { ...drafts[0]?.config.hostFiles };
  for (const [i, file] of recipe.files.entries()) {
    const name = layerName(ADDED.files, basename(file.path), file.path);
    const entries = await entriesOf(file);
    const refuse = (message: string, hint: string): never => {
      throw new GarboardError("invalid-file", message, { hint, at: recipe.locate("files", i) });
    };
    delete owners[name];
    const taken = new Set(Object.values(owners).flat());
    owners[name] = entries.map((entry) => `/${entry.name}`);
    if (entries.length === 0) refuse(`${file.from} has no files`, "take the entry out.");
    for (const path of owners[name]) {
      if (!hostPath.safeParse(path).success) refuse(`${JSON.stringify(path)} cannot be a host's file`, "rename it.");
      if (isOwnPath(path))
        refuse(`the file ${path} is not one that \`files\` can set`, "garboard or the kernel writes it.");
      if (taken.has(path)) refuse(`another entry of this recipe or of its base has ${path}`, "keep one of the two.");
    }
    const key = ["files", file, file.from && (await fingerprint(file.from))];
    const layer = await imageStore.cache.once(key, () =>
      write(imageStore, { name, entries, controlPlaneOnly: !!file.role }),
    );
    const source = file.from ? basename(file.from) : "the recipe";
    for (const draft of drafts) draft.add(layer, { name: file.path, version: "", source, digest: layer.digest });
  }
  if (recipe.files.length > 0) for (const draft of drafts) draft.config.hostFiles = owners;
}

const PACKAGES = {
  deb: { magic: Buffer.from("!<arch>\ndebian-binary"), name: /^([^_]+)_([^_]+)_([\w-]+)\.deb$/ },
  rpm: { magic: Buffer.from("edabeedb", "hex"), name: /^(.+)-([^-]+-[^-]+)\.(\w+)\.rpm$/ },
};
const ARCHITECTURES: Record<string, string> = { x86_64: "amd64", aarch64: "arm64", noarch: "all" };

/** A .deb is an ar archive: each member has a 60-byte header that gives its size. */
async function isWholeDeb(path: string, size: number): Promise<boolean> {
  let [start, hasData] = [8, false];
  while (start + 60 <= size) {
    const header = String(await readSlice({ path, start, size: 60 }));
    const length = Math.max(0, Number.parseInt(header.slice(48, 58), 10));
    hasData ||= header.startsWith("data.tar") && start + 60 + length <= size;
    start += 60 + length + (length % 2);
  }
  return hasData;
}

/** A package's name, version and architecture are read from its file's name. One named otherwise goes to every host. */
export async function addPackages(imageStore: ImageStore, recipe: Recipe, drafts: Draft[]): Promise<void> {
  for (const [i, path] of recipe.packages.entries()) {
    const kind = path.endsWith(".deb") ? "deb" : "rpm";
    const { magic, name: pattern } = PACKAGES[kind];
    const [, name = basename(path, `.${kind}`), version = "", written = "all"] = pattern.exec(basename(path)) ?? [];
    const architecture = ARCHITECTURES[written] ?? written;
    const at = recipe.locate("packages", i);
    const file = await wholeFile(path);
    const isPackage = (await stat(path)).isFile() && magic.equals(await readSlice({ ...file, size: magic.length }));
    if (!isPackage || (kind === "deb" && !(await isWholeDeb(path, file.size)))) {
      throw new GarboardError("invalid-file", `${path} is cut off, or no .${kind} package`, {
        at,
        hint: "fetch it again.",
      });
    }
    const matching = drafts.filter(({ config }) => ["all", config.architecture].includes(architecture));
    if (matching.length === 0) {
      const hint = "use the package of the image's architecture.";
      throw new GarboardError("invalid-file", `${basename(path)} is for ${architecture}, which the image is not`, {
        at,
        hint,
      });
    }
    const own = layerName(`${ADDED.packages}${kind}-`, name, name);
    const { layer, digest } = await imageStore.cache.once(["package", await fingerprint(path)], async () => ({
      layer: await write(imageStore, {
        name: own,
        entries: [{ name: `opt/garboard/packages/${own}.${kind}`, file: path }],
      }),
      digest: await digestOf(file),
    }));
    const component = {
      name: `${name}.${kind}`,
      version: version.replaceAll(/%3a/gi, ":"),
      source: basename(path),
      digest,
    };
    for (const draft of matching) draft.add(layer, component);
  }
}
