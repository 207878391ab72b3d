import { existsSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, sep } from "node:path";
import { getAsset } from "node:sea";
import { messageOf } from "../errors.ts";
import { ensureFolder } from "../os/files.ts";
import { folders } from "../os/folders.ts";

// The entry of the single executable. It unpacks the package that it carries into the cache, once, and runs that, so no
// other code knows the difference. ssh, for one, can only run a helper that is a real file.

interface Contents {
  digest: string;
  /** Each file's mode, by its path in the package. */
  files: Record<string, number>;
}

const { digest, files } = JSON.parse(getAsset("contents", "utf8")) as Contents;
const name = `program-${digest}`;

async function unpack(): Promise<string> {
  const user = process.getuid?.();
  const folder = join(folders().cache, `${name}-${user}`);
  if (!existsSync(folder)) {
    await ensureFolder(folder, async (draft) => {
      for (const [path, mode] of Object.entries(files)) {
        mkdirSync(dirname(join(draft, path)), { recursive: true, mode: 0o700 });
        writeFileSync(join(draft, path), Buffer.from(getAsset(path)), { mode, flush: true });
      }
    });
  }
  if (statSync(folder).uid !== user) throw new Error(`${folder} belongs to another user`);
  return folder;
}

function load(script: string): void {
  createRequire(script)(script);
}

const [, , script = ""] = process.argv;
// garboard starts the helpers in assets/ and dist/bin/ with process.execPath, which is this program and not node.
if (script.includes(`${sep}${name}-`) && /\/(assets|dist\/bin)\/.*\.c?js$/.test(script)) {
  process.argv.splice(1, 1);
  load(script);
} else {
  unpack().then(
    (folder) => load(join(folder, "dist/bin/garboard.cjs")),
    (error: unknown) => {
      process.stderr.write(`error: cannot unpack garboard: ${messageOf(error)}\n`);
      process.stderr.write("  hint: set GARBOARD_HOME to a folder of your own.\n");
      process.exitCode = 1;
    },
  );
}
