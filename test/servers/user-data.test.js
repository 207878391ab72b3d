import { expect, test } from "vitest";
import { parse } from "yaml";
import { shellQuote } from "../../dist/os/process.js";
import { onBareHost } from "../support/bare-host.js";
import { archiveOf, written } from "../support/bundle-archive.js";
import { fileOf } from "../support/world.js";

test("the command in user data runs a bootstrap.sh that finds its bundle whole, and leaves nothing behind", async () => {
  const userData = await written(archiveOf(await fileOf([1], [2]), 1, true).entries, { cloudInit: true });
  const { write_files: files, runcmd } = parse(String(userData));
  const { stdout, stderr } = await onBareHost(`
    write ${files[0].path} ''
    echo ${files[0].content} | base64 -d | gunzip >${files[0].path}
    ${runcmd[0].map(shellQuote).join(" ")} </dev/null || echo "status $?"
    find /run /var/lib -name '*garboard*'`);
  expect(stderr).toMatch(/^error: this bundle expired on 2026-01-02/m);
  expect(stdout).toBe("status 1\n");
});
