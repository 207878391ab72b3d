import { readFile, realpath } from "node:fs/promises";
import { basename, posix } from "node:path";
import { GarboardError } from "../errors.ts";
import { attempt } from "../os/process.ts";
import type { TarEntry } from "../os/tar.ts";
import type { Component } from "./format.ts";
import { fetchDebian, type Workplace } from "./host-tools.ts";
import type { LayerContent } from "./writer.ts";

// The layer that gives hosts a Node.js for garboard's own programs. It brings its own loader and libraries, so it
// depends neither on the host's glibc nor on any other layer, and it runs wherever it is unpacked.

/** The name of the layer, and of Debian's package. */
export const NODEJS = "nodejs";

const FOLDER = "opt/garboard/lib/nodejs";

/** The launcher holds the folder open, which gives it a fixed path wherever it is. */
const OPEN_FOLDER = "/proc/self/fd/5";

function launcher(loader: string): string {
  return `#!/bin/sh
folder=\${0%/*}/../lib/nodejs
exec "$folder/${loader}" --library-path "$folder" "$folder/node" "$@" 5<"$folder"
`;
}

/** A distribution's Node loads some of its built-in modules from absolute paths, and aborts if one is missing. */
const BUILTIN = String.raw`/usr/(?:share|lib)/[\w./-]{10,}\.js`;

interface Installation {
  program: Buffer;
  /** The paths of its libraries and of the dynamic loader. */
  libraries: string[];
}

export async function debianNodejs(place: Workplace): Promise<{ layer: LayerContent; component: Component }> {
  const debian = await fetchDebian([NODEJS], place);
  const [program, libraries] = [await readFile(debian.path("usr/bin/node")), await debian.loadedBy(["usr/bin/node"])];
  const layer = await layerOf({ program, libraries }, (path) => debian.path(path));
  return { layer, component: await debian.component(NODEJS) };
}

/** The Node that runs garboard. */
export async function ownNodejs(): Promise<Installation & { path: string; builtins: string[] }> {
  const path = await realpath(process.execPath);
  const program = await readFile(path);
  // The single executable is a Node with this one byte changed, which makes it run garboard instead of its arguments.
  // Its name may occur only once in that executable, so it is joined here in a way that no minifier folds.
  const fuse = Buffer.concat([Buffer.from("NODE_SEA_FUSE_"), Buffer.from("fce680ab2cc467b6e072b8b5df1996b2:")]);
  const at = program.indexOf(`${fuse}1`);
  if (at >= 0) program.write("0", at + fuse.length);
  const listed = (await attempt(["ldd", path])).stdout.match(/\/.*(?= \(0x)/g) ?? [];
  const libraries = [...new Set(listed.map((line) => posix.normalize(line.replace(/.* => /, ""))))];
  const builtins = [...new Set(JSON.stringify(process.config).match(new RegExp(`${BUILTIN}\\b`, "g")))];
  return { path, program, libraries, builtins };
}

/** `locate` finds a file of the installation by the path that its binaries name. */
async function layerOf({ program, libraries }: Installation, locate: (path: string) => string): Promise<LayerContent> {
  const loader = libraries.map((path) => basename(path)).find((name) => name.startsWith("ld-"));
  if (!loader) throw new GarboardError("bad-image", "this Node.js has no dynamic loader");
  const entries: TarEntry[] = [{ name: "opt/garboard/bin/node", content: launcher(loader), mode: 0o755 }];
  const addBinary = async (name: string, content: Buffer): Promise<void> => {
    for (const { 0: path, index } of content.toString("latin1").matchAll(new RegExp(`${BUILTIN}(?=\0)`, "g"))) {
      // A shorter path is written over it, padded with the zeros that end a C string.
      const moved = `${entries.length}.js`;
      content.write(`${OPEN_FOLDER}/${moved}`.padEnd(path.length, "\0"), index, "latin1");
      entries.push({ name: `${FOLDER}/${moved}`, content: await readFile(locate(path)) });
    }
    entries.push({ name: `${FOLDER}/${name}`, content, mode: 0o755 });
  };
  await addBinary("node", program);
  for (const file of libraries) {
    if (basename(file).startsWith("libnode.")) await addBinary(basename(file), await readFile(file));
    else entries.push({ name: `${FOLDER}/${basename(file)}`, file, mode: 0o755 });
  }
  return { name: NODEJS, entries };
}

/** From the Node that runs garboard, which needs no network. */
export async function ownNodejsLayer(): Promise<LayerContent> {
  return layerOf(await ownNodejs(), (path) => path);
}
