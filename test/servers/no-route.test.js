import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { closedNetwork } from "../support/namespace.js";
import { CLI, run, start } from "../support/run.js";
import { startServer } from "../support/servers.js";

// The default source, from a network namespace that has no way out.

const NAMES = "dl.k8s.io github.com get.helm.sh registry.k8s.io";
const ONE_HOST = [{ name: "all", role: "control-plane", hosts: ["127.0.0.1"] }];
const NO_PROXY = Object.fromEntries(
  ["http_proxy", "https_proxy", "no_proxy"]
    .flatMap((name) => [name, name.toUpperCase()])
    .map((name) => [name, undefined]),
);

/** A default route through a neighbour that does not exist, so that packets vanish. */
const DROP = `
  ip link add out up type veth peer name void && ip link set void up
  ip address add 192.0.2.1/24 dev out
  ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev out
  ip route add default via 192.0.2.2`;

const SILENT = `require("net").createServer(() => {}).listen(3128, "127.0.0.1", () => console.error("listening"))`;

async function cutOff({ network = "true", hosts = "", proxy }, args, onTestFinished) {
  const folder = mkdtempSync(join(tmpdir(), "garboard-no-route-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const { inside, stop } = await closedNetwork();
  onTestFinished(stop);
  await run(inside("sh", "-ec", network));
  if (proxy) onTestFinished(await startServer(inside(process.execPath, "-e", SILENT), /listening/));
  const head = (kind) => ({ apiVersion: "garboard/v1", kind, metadata: { name: "prod" } });
  const files = {
    hosts: `127.0.0.1 localhost\n${hosts}\n`,
    "resolv.conf": "nameserver 198.51.100.53\n",
    "cluster.yaml": stringify({ ...head("Cluster"), spec: { kubernetes: "1.36.1", groups: ONE_HOST } }),
    "image.yaml": stringify({ ...head("Image"), spec: { kubernetes: "1.36" } }),
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  const script = 'mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf; exec "$@"';
  const command = inside("unshare", "--mount", "sh", "-ec", script, "sh", process.execPath, CLI, ...args.split(" "));
  const env = { ...NO_PROXY, GARBOARD_HOME: join(folder, "home"), HTTPS_PROXY: proxy };
  return start(command, { cwd: folder, env }).done;
}

// Trying again after each timeout would take longer than this limit.
test.concurrent.for([
  ["there is no route", {}, "apply -f cluster.yaml --yes", /cluster.yaml:6:15: /],
  ["packets are dropped", { network: DROP, hosts: `198.51.100.1 ${NAMES}` }, "plan -f cluster.yaml", /Connect Timeout/],
  ["name lookups are dropped too", { network: DROP }, "image build --kubernetes 1.36", /stable-1.36.txt/],
  ["a proxy says nothing", { proxy: "http://127.0.0.1:3128" }, "image build -f image.yaml", /image.yaml:6:15: /],
])("if %s, the error names the ways out", { timeout: 35_000 }, async ([, site, args, detail], { onTestFinished }) => {
  const { status, stderr } = await cutOff(site, args, onTestFinished);
  expect(status).toBe(1);
  expect(stderr).toMatch(/cannot reach https:\/\/dl.k8s.io.*`mirrors`.*`image`.*`source: packages`/s);
  expect(stderr).toMatch(detail);
});
