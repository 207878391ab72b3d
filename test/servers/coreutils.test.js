import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { fetchDebian, OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { scratch, write } from "../support/files.js";
import { run } from "../support/run.js";
import { CACHE } from "../support/setup.js";

// Given a file, the `sync` of uutils flushes every filesystem, and GNU's only that file.

const ASSETS = fileURLToPath(new URL("../../assets", import.meta.url));

/** The calls that `flush` makes for a file and its folder. `sync` is a script to link under that name, if any. */
async function callsOfFlush(sync) {
  const folder = scratch();
  const script = `mount -t tmpfs bin /usr/local/sbin
    [ -z "$3" ] || { cd /usr/local/sbin; echo "$3" >coreutils; chmod +x coreutils; ln -s coreutils sync; }
    strace -fqq -o "$2/calls" -e trace=sync,syncfs,fsync,fdatasync sh -c '. "$0/steps/common.sh"; flush "$1/file" "$1"' "$1" "$2"`;
  write("", "file", folder);
  await run(["unshare", "--mount", "sh", "-ec", script, "sh", ASSETS, folder, sync ?? ""]);
  return readFileSync(join(folder, "calls"), "utf8").match(/\w*sync\w*(?=\()/g);
}

test("a step flushes only its own files, with GNU's coreutils and with uutils", async () => {
  expect(await callsOfFlush()).toEqual(["fsync", "fsync"]);
  const debian = await fetchDebian(["rust-coreutils"], { architecture: OWN_ARCHITECTURE, cache: CACHE });
  const libraries = debian.path("usr/lib/*-linux-gnu");
  const uutils = `#!/bin/sh\nexec ${libraries}/ld-linux-* --library-path ${libraries} ${debian.path("usr/bin/coreutils")} sync "$@"`;
  expect(await callsOfFlush(uutils)).toEqual(["fdatasync", "fdatasync"]);
});

test("no script gives `sync` a file without a flag", () => {
  const scripts = readdirSync(ASSETS, { recursive: true }).filter((name) => name.endsWith(".sh"));
  const bare = scripts.flatMap((name) =>
    readFileSync(join(ASSETS, name), "utf8")
      .split("\n")
      .filter((line) => /^[^#]*(\bsync (?!-|"\$PER_FILE")[^|&;]|xargs.* sync$)/.test(line))
      .map((line) => `${name}: ${line.trim()}`),
  );
  expect(bare).toEqual([]);
});
