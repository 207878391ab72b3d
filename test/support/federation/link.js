import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * A link to a port on loopback that can be cut, for each caller's address. As on a real network, what is sent over a cut
 * link is not lost but late: it arrives when the link is mended, even if its sender has given up.
 */
export async function startLink(target) {
  const [cut, pairs, filters] = [new Set(), new Set(), new Map()];
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: target, host: "127.0.0.1", noDelay: true });
    const pair = { near, far, from: near.remoteAddress, held: [] };
    const pass = (action) => (cut.has(pair.from) || pair.isCaught ? pair.held.push(action) : action());
    pairs.add(pair);
    for (const socket of [near, far]) socket.on("error", () => {});
    near.once("data", (data) => {
      pair.isCaught = filters.get(pair.from)?.(data);
    });
    near.on("data", (data) => pass(() => far.write(data)));
    far.on("data", (data) => pass(() => near.write(data)));
    // The server gets the time to act on what came last.
    near.on("close", () => pass(() => sleep(2000).then(() => far.destroy())));
    far.on("close", () => pass(() => pairs.delete(pair) && near.end()));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  return {
    port: server.address().port,
    cut: (from) => cut.add(from),
    /** Cuts only new connections, and of those the ones whose first bytes pass `test`. */
    cutIf: (from, test) => filters.set(from, test),
    mend() {
      cut.clear();
      filters.clear();
      for (const pair of pairs) pair.isCaught = false;
      for (const { held } of pairs) for (const action of held.splice(0)) action();
    },
    stop() {
      server.close();
      for (const { near, far } of pairs) for (const socket of [near, far]) socket.destroy();
    },
  };
}
