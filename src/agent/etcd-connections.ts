import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { KubeClient, routeTo } from "../kube/client.ts";
import { CONFIG } from "../node/input.ts";
import { OWN_ETCD } from "../node/key-files.ts";
import { ifExists } from "../os/files.ts";
import { parseEndpoint } from "../spec/addresses.ts";
import { runsApiServer } from "../spec/roles.ts";
import { run } from "./host.ts";
import type { Reconciler } from "./reconciler.ts";

// An API server has a connection to each etcd host for every kind of object, and sends requests to them in turn. When a
// host loses power, each connection is given up by itself: ten seconds after a request, or 40 seconds after its last
// answer. No flag changes these times. So this closes them all, and the API server keeps to the others until it is back.

/** Milliseconds, for a request and then for a new connection. Either leaves time to send a lost packet again. */
const PATIENCE = 1500;

/** By `address:port`. A connection for each question would fill etcd's log. */
const clients = new Map<string, KubeClient>();
let closed: string[] = [];

export const etcdConnections: Reconciler = {
  name: "etcd hosts",
  runsOn: runsApiServer,
  // While all answer, a pass starts no process.
  resync: 1,
  async reconcile({ log }) {
    const members =
      (await ifExists(readFile(`${CONFIG}/etcd-servers`, "utf8")))?.match(/(?<=https:\/\/)[^,\s]+/g) ?? [];
    for (const member of clients.keys()) if (!members.some((one) => one === member)) forget(member);
    if (members.length < 2) return;
    const answered = await Promise.all(members.map(async (member) => (await answers(member)) || isThere(member)));
    // If none is left, the fault may be this host's, and the connections may yet recover.
    const silent = answered.includes(true) ? members.filter((_, i) => !answered[i]) : [];
    for (const member of silent.filter((one) => !closed.includes(one))) {
      await run(["ss", "--kill", "--tcp", "--numeric", "dst", member]);
      log(`etcd at ${member} does not answer, so the connections to it are closed`);
    }
    closed = silent;
  },
};

function forget(member: string): void {
  clients.get(member)?.close();
  clients.delete(member);
}

async function clientFor(member: string): Promise<KubeClient> {
  const { caFile, certFile, keyFile } = OWN_ETCD;
  const [ca, cert, key] = await Promise.all([caFile, certFile, keyFile].map((path) => readFile(path, "utf8")));
  const credentials = { ca, cert, key, serverName: parseEndpoint(member)?.host };
  return new KubeClient([routeTo(member)], credentials, new AbortController().signal, { timeout: PATIENCE });
}

async function answers(member: string): Promise<boolean> {
  try {
    const client = clients.get(member) ?? (await clientFor(member));
    clients.set(member, client);
    await client.send({ method: "GET", path: "/version" });
    return true;
  } catch {
    // The next one has the certificates that are then on disk.
    forget(member);
    return false;
  }
}

/** Whether its kernel answers, however busy etcd is. One that refuses has closed the connections itself. */
async function isThere(member: string): Promise<boolean> {
  const { host, port = 2379 } = parseEndpoint(member) ?? {};
  const socket = connect({ host, port });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(PATIENCE) });
    return true;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ECONNREFUSED";
  } finally {
    socket.destroy();
  }
}
