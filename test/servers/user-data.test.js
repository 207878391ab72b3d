import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { packPrograms } from "../../dist/enrol/program.js";
import { digestOf } from "../../dist/os/files.js";
import { shellQuote } from "../../dist/os/process.js";
import { onBareHost } from "../support/bare-host.js";
import { archiveOf, written } from "../support/bundle-archive.js";
import { scratch } from "../support/files.js";
import { writeTree } from "../support/images.js";
import { run } from "../support/run.js";
import { fileOf, imageOf } from "../support/world.js";

/** An image whose layer `nodejs` travels in the bundle, and starts the bare host's own Node. */
async function variants() {
  const folder = await writeTree(scratch(), { "opt/garboard/bin/node": '#!/bin/sh\nexec /garboard/node "$@"\n' });
  const path = join(folder, "layer");
  await run(["tar", "-czf", path, "--mode", "755", "-C", folder, "opt"]);
  const content = { path, start: 0, size: statSync(path).size };
  const layer = { name: "nodejs", digest: await digestOf(content), content, compression: "gzip", isSupplement: true };
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  return imageOf().variants.map((variant) => ({ ...variant, architecture, layers: [layer] }));
}

test.each([
  ["fetches its program", true],
  ["carries its program", false],
])(
  "user data that %s finds its bundle whole, refuses it once expired, and leaves nothing behind",
  async (_, isUserData) => {
    const changes = { isUserData, variants: await variants(), programs: await packPrograms({ role: "worker" }) };
    const userData = await written(archiveOf(await fileOf([1], [2]), 1, changes).entries, { cloudInit: true });
    const { write_files: files, runcmd } = parse(String(userData));
    const { stdout, stderr } = await onBareHost(`
    write ${files[0].path} ''
    echo ${files[0].content} | base64 -d | gunzip >${files[0].path}
    ${runcmd[0].map(shellQuote).join(" ")} </dev/null || echo "status $?"
    find /run /var/lib /opt -name '*garboard*'`);
    expect(stderr).toMatch(/^error: this bundle expired on 2026-01-02 at 00:00 UTC; nothing was changed/m);
    expect(stdout).toBe("status 1\n");
  },
);
