import { copyFile, mkdir, readdir, readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { GarboardError } from "../errors.ts";
import { exec } from "../os/process.ts";
import type { TarEntry } from "../os/tar.ts";
import type { Component } from "./format.ts";

/** Where hosts keep the libraries of Debian's binaries. */
const HOST_LIBRARIES = "/opt/garboard/lib";

export interface Platform {
  architecture: string;
  triplet: string;
  /** The dynamic loader's path, as binaries name it. */
  loader: string;
}

/** Unpacked Debian packages, from which binaries are taken with the libraries that they load. */
export class DebianTree {
  private readonly root: string;
  private readonly scratch: string;
  private readonly platform: Platform;
  private readonly libraries: string;

  constructor(root: string, scratch: string, platform: Platform) {
    this.root = root;
    this.scratch = scratch;
    this.platform = platform;
    this.libraries = `usr/lib/${platform.triplet}`;
  }

  path(file: string): string {
    return join(this.root, file);
  }

  async component(name: string): Promise<Component> {
    const lines = (await readFile(this.path("packages"), "utf8")).split("\n").map((line) => line.split(/ +|_/));
    const [hex, , version] = lines.find((words) => words[1] === name) ?? [];
    if (version) return { name, version: decodeURIComponent(version), source: "Debian 13", digest: `sha256:${hex}` };
    throw new GarboardError("bad-image", `apt did not deliver ${name}`, { hint: `remove ${this.root} and try again.` });
  }

  loader(): TarEntry {
    const file = this.path(join(this.libraries, basename(this.platform.loader)));
    return { name: this.platform.loader.slice(1), file, mode: 0o755 };
  }

  /** iptables loads these by name while it runs. */
  async iptablesExtensions(): Promise<string[]> {
    const folder = join(this.libraries, "xtables");
    return (await readdir(this.path(folder))).sort().map((name) => join(folder, name));
  }

  /** The files, at Debian's own paths, with all that they load. */
  async forContainer(files: string[]): Promise<TarEntry[]> {
    const all = [...files, ...(await this.needed(files)).map((name) => join(this.libraries, name))];
    return [this.loader(), ...all.map((name) => ({ name, file: this.path(name), mode: 0o755 }))];
  }

  /** The paths of the dynamic loader and of all the libraries that the files load. */
  async loadedBy(files: string[]): Promise<string[]> {
    const names = new Set([basename(this.platform.loader), ...(await this.needed(files))]);
    return [...names].map((name) => this.path(join(this.libraries, name)));
  }

  /** All that the files load, for the host's private library folder. */
  async hostLibraries(files: string[]): Promise<TarEntry[]> {
    const folder = HOST_LIBRARIES.slice(1);
    return (await this.loadedBy(files)).map((file) => ({ name: join(folder, basename(file)), file, mode: 0o755 }));
  }

  /** Binaries for `folder` that use the private loader and libraries, and so run whatever the host's glibc. */
  forHost(files: string[], folder: string): Promise<TarEntry[]> {
    return Promise.all(files.map((file) => this.relinked(file, folder)));
  }

  private async relinked(file: string, folder: string): Promise<TarEntry> {
    const copy = join(this.scratch, "relinked", basename(file));
    await mkdir(join(this.scratch, "relinked"), { recursive: true });
    await copyFile(this.path(file), copy);
    const loader = join(HOST_LIBRARIES, basename(this.platform.loader));
    // Unlike RUNPATH, RPATH also holds for the libraries' own libraries.
    await exec(["patchelf", "--set-interpreter", loader, "--force-rpath", "--set-rpath", HOST_LIBRARIES, copy]);
    return { name: join(folder, basename(file)), file: copy, mode: 0o755 };
  }

  private async needed(files: string[]): Promise<string[]> {
    const names = new Set<string>();
    for (let pending = files; pending.length > 0; ) {
      const output = await exec(["patchelf", "--print-needed", ...pending.map((file) => this.path(file))]);
      const fresh = [...new Set(output.split("\n"))].filter((name) => name !== "" && !names.has(name));
      for (const name of fresh) names.add(name);
      pending = fresh.map((name) => join(this.libraries, name));
    }
    return [...names].sort();
  }
}
