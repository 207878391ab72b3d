import { setMaxListeners } from "node:events";
import { type Log, Loop } from "../kube/loop.ts";
import { apiClients, Informers } from "./api.ts";
import { approver } from "./approver.ts";
import { backends } from "./backends.ts";
import { firewall } from "./firewall.ts";
import { monitor } from "./host.ts";
import { nameServers } from "./name-servers.ts";
import { monitorTables } from "./nft.ts";
import { offload } from "./offload.ts";
import { overlay } from "./overlay.ts";
import { peerRules } from "./peer-rules.ts";
import type { Context, Reconciler } from "./reconciler.ts";
import { serviceRoutes } from "./service-routes.ts";
import type { Settings } from "./settings.ts";

// The agent runs on every node. All that it sets up is in the kernel or on disk, and it undoes nothing when it stops, so
// pods and the API proxy work on without it.

const RECONCILERS: Reconciler[] = [
  firewall,
  peerRules,
  overlay,
  offload,
  serviceRoutes,
  backends,
  nameServers,
  approver,
];

/** Runs the node's reconcilers until `signal` aborts. Each has a loop of its own, so one that fails holds up no other. */
export function startAgent(settings: Settings, log: Log, signal: AbortSignal): void {
  setMaxListeners(0, signal);
  const api = apiClients(settings, signal);
  const informers = new Informers(api, signal, log);
  const running = RECONCILERS.filter(({ runsOn }) => runsOn(settings)).map(({ name, resync, wakesOn, reconcile }) => {
    const context: Context = { settings, log, api, read: (collection) => informers.read(collection, loop.wake) };
    const loop: Loop = new Loop({ name, signal, log, every: resync * 1000, gap: 200 }, () => reconcile(context));
    return { loop, wakesOn };
  });
  const onKernelEvent = (line: string): void => {
    for (const { loop, wakesOn } of running) if (wakesOn?.test(line)) loop.wake();
  };
  new Loop({ name: "ip monitor", signal, log, every: 2000 }, () => monitor(onKernelEvent, signal));
  if (settings.hasOverlay)
    new Loop({ name: "nft monitor", signal, log, every: 2000 }, () => monitorTables(onKernelEvent, signal));
}
