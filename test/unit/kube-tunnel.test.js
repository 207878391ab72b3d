import { once } from "node:events";
import { createServer } from "node:https";
import { expect, onTestFinished, test } from "vitest";
import { KubeClient } from "../../src/kube/client.ts";
import { within } from "../../src/kube/loop.ts";
import { filter } from "../../src/os/process.ts";
import { createCa, DAY, issue } from "../../src/pki/certificates.ts";

/** Like `ssh -W`, it ends when the server hangs up. */
const RELAY = `const socket = net.connect(process.argv[1], "127.0.0.1");
  process.stdin.pipe(socket).pipe(process.stdout);
  socket.on("close", () => process.exit(0))`;

async function throughTunnels() {
  const ca = await createCa("ca");
  const pair = await issue(ca, { commonName: "api", usage: "server", names: ["kubernetes"], lifetime: DAY });
  const [sockets, tunnels] = [[], []];
  const server = createServer(pair, (_, response) => response.end("{}")).listen(0, "127.0.0.1");
  await once(
    server.on("connection", (socket) => sockets.push(socket)),
    "listening",
  );
  const open = async () => {
    tunnels.push(filter([process.execPath, "-e", RELAY, String(server.address().port)]));
    return tunnels.at(-1);
  };
  const api = new KubeClient([{ name: "tunnel", open }], { ca: ca.cert }, within(new AbortController().signal).signal);
  onTestFinished(() => {
    api.close();
    server.close();
  });
  return { api, sockets, tunnels };
}

test("a burst of requests shares four tunnels", async () => {
  const { api, tunnels } = await throughTunnels();
  expect(await Promise.all(Array.from({ length: 20 }, () => api.get("/")))).toEqual(Array(20).fill({}));
  expect(tunnels).toHaveLength(4);
});

test("a tunnel whose server has stopped is closed, and the next request takes a new one", async () => {
  const { api, sockets, tunnels } = await throughTunnels();
  await api.get("/");
  sockets[0].destroy();
  await expect.poll(() => tunnels[0].destroyed, { timeout: 5000 }).toBe(true);
  expect([await api.get("/"), tunnels.length]).toEqual([{}, 2]);
});
