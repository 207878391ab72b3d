import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type Credentials, KubeClient, routeTo } from "../kube/client.ts";
import type { Gaps } from "./result.ts";

// The program that calls the twin's API and Services from a node's network, while the change is applied.

export interface ProbeTargets {
  servers: string[];
  credentials: Pick<Credentials, "ca" | "cert" | "key">;
  services: { name: string; host: string; port: number }[];
}

const EVERY = 250;
const TIMEOUT = 2000;

function dial(host: string, port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: TIMEOUT });
    const end = (isAnswered: boolean) => (): void => {
      socket.destroy();
      resolve(isAnswered);
    };
    socket.on("connect", end(true)).on("error", end(false)).on("timeout", end(false));
  });
}

/** Asks at a steady rate, however long an answer takes. The function that it returns stops it, and gives the longest gap. */
function measure(ask: () => Promise<boolean>): () => number {
  let [last, longest] = [performance.now(), 0];
  const note = (): number => {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
    return Math.round(longest);
  };
  const timer = setInterval(() => void ask().then((isAnswered) => isAnswered && note()), EVERY);
  return () => {
    clearInterval(timer);
    return note();
  };
}

/** Leaves out the Services that do not answer to begin with. */
export async function startProbes({ servers, credentials, services }: ProbeTargets): Promise<() => Gaps> {
  const api = new KubeClient(servers.map(routeTo), credentials, new AbortController().signal, {
    timeout: TIMEOUT,
    sockets: 16,
  });
  // This read goes to etcd, and needs its quorum.
  const read = (): Promise<boolean> =>
    api.race({ method: "GET", path: "/api/v1/namespaces/default" }).then(
      ({ status }) => status === 200,
      () => false,
    );
  const answers = await Promise.all(
    services.map(async ({ host, port }) => (await dial(host, port)) || sleep(1000).then(() => dial(host, port))),
  );
  await read();
  const ofApi = measure(read);
  const ofServices = services
    .filter((_, i) => answers[i])
    .map(({ name, host, port }) => ({ name, stop: measure(() => dial(host, port)) }));
  return () => ({
    api: ofApi(),
    services: ofServices.map(({ name, stop }) => ({ name, ms: stop() })).sort((a, b) => b.ms - a.ms),
  });
}
