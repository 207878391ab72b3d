import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { fetchDebian, OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { scratch } from "../support/files.js";
import { run } from "../support/run.js";
import { CACHE } from "../support/setup.js";

// Where uutils differs from GNU's coreutils in a way that would harm a host.

const ASSETS = fileURLToPath(new URL("../../assets", import.meta.url));

/** Runs lines after common.sh, with these coreutils, in an empty /mnt. */
async function withCoreutils(kind, lines, wrapper = []) {
  const debian = await fetchDebian(["rust-coreutils"], { architecture: OWN_ARCHITECTURE, cache: CACHE });
  const libraries = debian.path("usr/lib/*-linux-gnu");
  const uutils = `exec ${libraries}/ld-linux-* --library-path ${libraries} ${debian.path("usr/bin/coreutils")} "\${0##*/}" "$@"`;
  const names = kind === "uutils" ? readdirSync(debian.path("usr/lib/cargo/bin/coreutils")) : [];
  const script = `mount -t tmpfs bin /usr/local/sbin; mount -t tmpfs host /mnt; cd /usr/local/sbin
    printf '#!/bin/sh\\n%s\\n' "$UUTILS_SCRIPT" >coreutils; chmod +x coreutils
    for name in $NAMES; do /bin/ln -s coreutils "$name"; done
    exec "$@"`;
  const step = ["sh", "-c", `. "$0/steps/common.sh"; cd /mnt; STATE=/mnt; ${lines}`, ASSETS];
  const env = { UUTILS_SCRIPT: uutils, NAMES: names.join(" ") };
  return run(["unshare", "--mount", "sh", "-ec", script, "sh", ...wrapper, ...step], { env });
}

/** The calls that `flush` makes for a file and its folder. */
async function callsOfFlush(kind) {
  const calls = join(scratch(), "calls");
  const strace = ["strace", "-fqq", "-o", calls, "-e", "trace=sync,syncfs,fsync,fdatasync"];
  await withCoreutils(kind, ": >file; flush /mnt/file /mnt", strace);
  return readFileSync(calls, "utf8").match(/\w*sync\w*(?=\()/g);
}

test("a step flushes only its own files, with GNU's coreutils and with uutils", async () => {
  expect(await callsOfFlush("GNU")).toEqual(["fsync", "fsync"]);
  expect(await callsOfFlush("uutils")).toEqual(["fdatasync", "fdatasync"]);
});

test("a restart's marker is flushed when it is new, also after it was cleared, and each is noted for a rollback", async () => {
  const lines = `mkdir dirty undo; UNDO=/mnt/undo; flush() { printf 'flush '; }
    for targets in - a,b b a,c; do printf '%s ' $targets; dirty $targets; done
    rm dirty/b; printf 'again '; dirty b; echo dirty/*; sort -u undo/parts`;
  expect(await withCoreutils("GNU", lines)).toBe(
    "- a,b flush b a,c flush again flush dirty/a dirty/b dirty/c\na\nb\nc\n",
  );
});

test("only what a path first held is restored, whatever garboard put there since", async () => {
  const lines = `echo users >old; echo ours >source
    for path in /mnt/old /mnt/new; do
      remember $path; put source $path 644; remember $path; rm $path; remember $path; put source $path 644; remember $path
    done
    while read -r path; do restore "$path"; done <touched; cat old; [ ! -e new ]`;
  expect(await withCoreutils("GNU", lines)).toBe("users\n");
});

describe.each(["GNU", "uutils"])("with %s", (kind) => {
  test("keeping a copy of a secret, or of a link to it, leaves it secret", async () => {
    const lines = `install -m 600 /dev/null secret; ln -s /mnt/secret link; chown -h 5:6 link; : >stale
      copy link copy; link_or_copy secret stale; stat -c '%a' secret stale; stat -c %u:%g copy; readlink copy`;
    expect(await withCoreutils(kind, lines)).toBe("600\n600\n5:6\n/mnt/secret\n");
  });

  test("a delete enters no disk that the list of mounts has missed, and fails for what it may not remove", async () => {
    const lines = `mkdir -p tree/a/disk; : >tree/file; mount -t tmpfs disk tree/a/disk; : >tree/a/disk/data
      mount_points() { echo /./; }
      remove_tree /mnt/tree; find tree -type f
      rm() { echo 'rm: Operation not permitted' >&2; return 1; }; find() { rm; }
      remove_tree /mnt/tree || echo refused`;
    expect(await withCoreutils(kind, lines)).toBe("tree/a/disk/data\nrefused\n");
  });

  test("each folder that is made for a file is noted", async () => {
    expect(await withCoreutils(kind, ": >file; put file /mnt/a/b/file 644; cat folders")).toBe("/mnt/a\n/mnt/a/b\n");
  });

  test("a fetch logs in with its key and its source's host keys, and leaves neither behind", async () => {
    const lines = `mount -t tmpfs run /run; . "$0/steps/obtain.sh"
      ssh() { cat /run/garboard-fetch.*/* >seen; printf 'hello\\ngarboard-layer\\nlayer and more'; }
      fetch name 6 user 127.0.0.1 22 127.0.0.1 secret 'type one\ntype two'; cat seen; ls /run`;
    expect(await withCoreutils(kind, lines)).toBe("layer secret\npeer type one\npeer type two\n");
  });

  test("the kubelet's start is read from systemd's words", async () => {
    const lines = `systemctl() { echo 'Thu 1970-01-01 00:01:40 UTC'; }; . "$0/steps/started.sh"`;
    expect(await withCoreutils(kind, lines)).toBe("100\n");
  });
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
