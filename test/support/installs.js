import { cp, mkdir, readdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Lab } from "./lab.js";
import { run, start } from "./run.js";

// The ways in which people get garboard. Each works on a copy of this checkout, and resolves to the program's path.

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const QUIETLY = ["--no-audit", "--no-fund", "--prefer-offline"];

export async function checkOut(folder) {
  const copy = join(folder, "checkout");
  for (const name of await readdir(ROOT)) {
    if ([".git", "node_modules", "dist", "build", "demo.yaml"].includes(name)) continue;
    await cp(join(ROOT, name), join(copy, name), { recursive: true });
  }
  return copy;
}

async function withTools(copy) {
  await symlink(join(ROOT, "node_modules"), join(copy, "node_modules"));
  return copy;
}

export async function installPacked(folder) {
  const copy = await withTools(await checkOut(folder));
  const tarball = (await run(["npm", "pack", "--pack-destination", folder], { cwd: copy })).trim().split("\n").at(-1);
  await run(["npm", "install", "--global", "--prefix", folder, ...QUIETLY, join(folder, tarball)], { cwd: folder });
  await run(["rm", "-rf", copy]);
  return join(folder, "bin/garboard");
}

export async function installFromGit(folder) {
  const copy = await checkOut(folder);
  const git = (...args) =>
    run(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd: copy });
  await git("init");
  await git("add", ".");
  await git("commit", "-m", "All");
  const project = join(folder, "project");
  await mkdir(project);
  await writeFile(join(project, "package.json"), "{}");
  await run(["npm", "install", ...QUIETLY, `git+${pathToFileURL(copy)}`], { cwd: project });
  await run(["rm", "-rf", copy]);
  return join(project, "node_modules/.bin/garboard");
}

export async function buildExecutable(folder) {
  const copy = await withTools(await checkOut(folder));
  await run(["npm", "run", "executable", "--", join(folder, "garboard")], { cwd: copy });
  await run(["rm", "-rf", copy]);
  return join(folder, "garboard");
}

/** A lab that is worked with an installed `program`, from the lab's own folder. */
export class UsersLab extends Lab {
  program = "";
  env = {};

  start(args) {
    return this.startHere([this.program, ...args]);
  }

  startHere(command) {
    const env = { GARBOARD_HOME: this.home, KUBECONFIG: this.kubeconfig, SSH_AUTH_SOCK: "", ...this.env };
    return start(this.network.inside(...command), { env, cwd: this.folder });
  }
}
