// The rest of demo.sh, once there is a build: writes demo.yaml, applies it, calls the application and says what to try.
import { execFileSync, spawnSync } from "node:child_process";
import { chownSync, existsSync, mkdirSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { dirname, join, relative } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { shellWord } from "../dist/cli/text.js";
import { folders } from "../dist/os/folders.js";
import { proposedVersion } from "../dist/spec/releases.js";

const inCheckout = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const CLI = inCheckout("dist/bin/garboard.cjs");
const FILE = inCheckout("demo.yaml");
const LAUNCHER = inCheckout("build/bin/garboard");
const LINK = join(process.env.PREFIX ?? "/usr/local", "bin/garboard");
/** Not `demo`, which `init` gives to people's own clusters. This script applies its file without asking. */
const NAME = "hello";

function fail(message, hint) {
  console.error(`error: ${message}\n  hint: ${hint}`);
  process.exit(1);
}

/** A path as it would be typed here. */
function typed(path) {
  const near = relative(".", path);
  return shellWord(near.startsWith("..") ? path : near);
}

function findOnPath(program) {
  return process.env.PATH.split(":")
    .map((folder) => join(folder, program))
    .find(existsSync);
}

function clusterFile(source) {
  const isPackaged = source === "packages";
  return `# scripts/demo.sh wrote this once. To change the cluster, edit it and apply it.
apiVersion: garboard/v1
kind: Cluster
metadata:
  name: ${NAME}
spec:
  provider: local
  kubernetes: "${proposedVersion(source, Date.now())}"
  source: ${source}
  local: { outbound: ${!isPackaged} } # true lets the nodes pull public images
  groups:
    - { name: control, role: control-plane, size: 1 }
    - { name: worker, role: worker, size: 1 }
  addons:
    - name: guestbook
      chart: ./examples/guestbook
${isPackaged ? "      values: { image: localhost/garboard/busybox:1 }\n" : ""}`;
}

function writeClusterFile() {
  if (existsSync(FILE)) return console.error(`using ${typed(FILE)} as it is`);
  const source = findOnPath("micromamba") ? "packages" : "upstream";
  writeFileSync(FILE, clusterFile(source));
  const { SUDO_UID, SUDO_GID } = process.env;
  if (SUDO_UID && SUDO_GID) chownSync(FILE, Number(SUDO_UID), Number(SUDO_GID));
  const from = source === "packages" ? "conda-forge" : "its own sites, as there is no micromamba";
  console.error(`wrote ${typed(FILE)}, with Kubernetes from ${from}`);
}

/** Puts garboard on the PATH, unless that has one. Returns how to call this one. */
function installCommand() {
  mkdirSync(dirname(LAUNCHER), { recursive: true });
  // The Node that runs this may be the checkout's own.
  writeFileSync(LAUNCHER, `#!/bin/sh\nexec ${shellWord(process.execPath)} ${shellWord(CLI)} "$@"\n`, { mode: 0o755 });
  if (!findOnPath("garboard") && !existsSync(LINK)) {
    // A link to a checkout that is gone may be there.
    rmSync(LINK, { force: true });
    mkdirSync(dirname(LINK), { recursive: true });
    symlinkSync(LAUNCHER, LINK);
  }
  const found = findOnPath("garboard");
  return found && [LAUNCHER, CLI].includes(realpathSync(found)) ? "garboard" : typed(LAUNCHER);
}

function serviceUrl() {
  const kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf get service guestbook -o json";
  const answer = spawnSync(LAUNCHER, ["ssh", NAME, "control-1", "--", kubectl], { encoding: "utf8" });
  if (answer.status !== 0) throw new Error(answer.stderr.trim());
  const { spec, status } = JSON.parse(answer.stdout);
  const address = status.loadBalancer.ingress?.[0]?.ip;
  if (!address) throw new Error("its Service has no address");
  // Otherwise the call would go to some other machine.
  if (!execFileSync("ip", ["route", "get", address], { encoding: "utf8" }).includes(" dev gb-"))
    throw new Error(`this machine's route to ${address} does not lead to the cluster`);
  return `http://${address}:${spec.ports[0].port}/`;
}

async function callGuestbook() {
  const url = serviceUrl();
  const response = await new Promise((resolve, reject) =>
    get(url, { signal: AbortSignal.timeout(3000) }, resolve).on("error", reject),
  );
  if (!(await text(response)).startsWith("Guestbook")) throw new Error(`${url} answers ${response.statusCode}`);
  return url;
}

async function awaitGuestbook(garboard) {
  for (const end = Date.now() + 60_000; ; await sleep(500)) {
    try {
      return await callGuestbook();
    } catch (error) {
      if (Date.now() > end)
        fail(`the guestbook does not answer: ${error.message}`, `run: ${garboard} diagnose ${NAME}`);
    }
  }
}

writeClusterFile();
const sudo = process.env.SUDO_USER ? "sudo " : "";
const garboard = sudo + installCommand();
const files = [FILE, ...process.argv.slice(2)];

// Ctrl-C reaches garboard too, which says how to go on.
const leaveToGarboard = () => {};
process.on("SIGINT", leaveToGarboard);
const applied = spawnSync(LAUNCHER, ["apply", ...files.flatMap((file) => ["-f", file]), "--yes"], { stdio: "inherit" });
process.off("SIGINT", leaveToGarboard);
if (applied.status !== 0) process.exit(applied.status ?? 1);

const url = await awaitGuestbook(garboard);
const isLinked = existsSync(LINK) && realpathSync(LINK) === LAUNCHER;
const leftovers = [FILE, ...(isLinked ? [LINK] : []), folders().cache];
console.log(`
The guestbook answers at ${url}

Try next:
  curl --data hello ${url}
  ${garboard} status ${NAME}
  ${garboard} ssh ${NAME} control-1

To add a worker, raise its group's size in ${typed(FILE)}, and run:
  ${garboard} apply ${files.map((file) => `-f ${typed(file)}`).join(" ")}

To delete the cluster, and then, if you have no other local one, the rest:
  ${garboard} delete ${NAME} --delete-volumes
  ${sudo}rm -r ${leftovers.map(typed).join(" ")}`);
