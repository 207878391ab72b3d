import { mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync, utimesSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { unpackedPackages } from "../../src/image/debian-cache.ts";
import { makeDeb, writeTree } from "../support/images.js";
import { run } from "../support/run.js";

// The real mmdebstrap and apt, on archives in a folder. These are not signed, so apt is told to take them as they are.

let folder, warnings;
const at = (name) => join(folder, name);

beforeEach(async () => {
  [folder, warnings] = [mkdtempSync(join(tmpdir(), "garboard-debian-")), []];
  await run(["chmod", "755", folder]);
  const mmdebstrap = (await run(["sh", "-c", "command -v mmdebstrap"])).trim();
  const options = ["Acquire::AllowInsecureRepositories", "APT::Get::AllowUnauthenticated"];
  const wrapper = `#!/bin/sh\nexec ${mmdebstrap} ${options.map((one) => `--aptopt='${one} "true"'`).join(" ")} "$@"\n`;
  await writeTree(folder, { "bin/mmdebstrap": wrapper });
  await run(["chmod", "+x", at("bin/mmdebstrap")]);
  vi.stubEnv("PATH", `${at("bin")}:${process.env.PATH}`);
  vi.stubEnv("GARBOARD_DEBIAN_MIRROR", `copy://${at("debian")}/`);
  await publish("debian", "trixie", "1.0");
});
afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(folder, { recursive: true });
});

async function publish(archive, suite, version) {
  mkdirSync(at(archive), { recursive: true });
  const deb = await makeDeb(at(archive), "tool", version);
  const describe = async (path) => [(await run(["sha256sum", path])).slice(0, 64), readFileSync(path).length];
  const [sum, size] = await describe(deb);
  const list = "main/binary-amd64/Packages";
  const entry = `${await run(["dpkg-deb", "--field", deb])}Filename: tool_${version}_all.deb\nSize: ${size}\nSHA256: ${sum}\n`;
  const dist = await writeTree(at(`${archive}/dists/${suite}`), { [list]: entry });
  const head = `Codename: ${suite}\nDate: Thu, 01 Jan 2026 00:00:00 UTC\nArchitectures: amd64\nComponents: main`;
  await writeTree(dist, { Release: `${head}\nSHA256:\n ${(await describe(join(dist, list))).join(" ")} ${list}\n` });
}

async function version(options) {
  const onWarning = ({ message }) => warnings.push(message);
  const root = await unpackedPackages(["tool"], { architecture: "amd64", cache: at("cache"), onWarning, ...options });
  return readFileSync(join(root, "usr/share/tool/version"), "utf8");
}

function age() {
  for (const name of readdirSync(at("cache/packages"))) utimesSync(at(`cache/packages/${name}`), 1e9, 1e9);
}

test("with a mirror, fixes come from the security archive beside it or the one that is named, and none is a warning", async () => {
  expect(await version()).toBe("1.0");
  expect(warnings.splice(0)).toEqual([expect.stringMatching(/^there is no security archive/)]);

  await publish("debian-security", "trixie-security", "1.1");
  expect(await version({ refresh: true })).toBe("1.1");

  vi.stubEnv("GARBOARD_DEBIAN_SECURITY_MIRROR", `copy://${at("fixes")}`);
  await expect(version({ cache: at("empty") })).rejects.toMatchObject({
    log: expect.stringContaining("/fixes"),
    hint: expect.stringContaining("GARBOARD_DEBIAN_MIRROR"),
  });
  await publish("fixes", "trixie-security", "1.2");
  expect(await version({ refresh: true })).toBe("1.2");
  expect(warnings).toEqual([]);
  expect(readdirSync(at("cache/packages"))).toHaveLength(2);
});

test("packages are fetched again once they are old, and the old ones do while apt cannot be reached", async () => {
  await publish("debian-security", "trixie-security", "1.1");
  expect(await version()).toBe("1.1");
  await publish("debian-security", "trixie-security", "1.2");
  expect(await version()).toBe("1.1");

  age();
  renameSync(at("debian"), at("away"));
  expect(await version()).toBe("1.1");
  expect(warnings).toEqual([expect.stringMatching(/^using Debian's packages of 2001-09-09/)]);
  renameSync(at("away"), at("debian"));
  expect(await version()).toBe("1.2");
});
