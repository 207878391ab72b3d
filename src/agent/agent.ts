import { setMaxListeners } from "node:events";
import { type Log, Loop } from "../kube/loop.ts";
import { apiClients, Informers } from "./api.ts";
import { approver } from "./approver.ts";
import { backends } from "./backends.ts";
import { etcdConnections } from "./etcd-connections.ts";
import { firewall } from "./firewall.ts";
import { monitor } from "./host.ts";
import { loadBalancers } from "./load-balancer/controller.ts";
import { addressHolder } from "./load-balancer/holder.ts";
import { hostPorts } from "./load-balancer/host-ports.ts";
import { balancerRemoval } from "./load-balancer/report.ts";
import { nameServers } from "./name-servers.ts";
import { monitorTables } from "./nft.ts";
import { offload } from "./offload.ts";
import { overlay } from "./overlay.ts";
import { peerRules } from "./peer-rules.ts";
import { networkPolicy } from "./policy/enforcer.ts";
import { podLists } from "./policy/publisher.ts";
import type { Context, Reconciler } from "./reconciler.ts";
import { serviceRoutes } from "./service-routes.ts";
import type { Settings } from "./settings.ts";
import { defaultClass } from "./volumes/classes.ts";
import { volumeFolders } from "./volumes/folders.ts";
import { provisioner } from "./volumes/provisioner.ts";

// The agent runs on every node. All that it sets up is in the kernel or on disk, and it undoes nothing when it stops, so
// pods and the API proxy work on without it.

const RECONCILERS: Reconciler[] = [
  firewall,
  peerRules,
  overlay,
  networkPolicy,
  podLists,
  offload,
  serviceRoutes,
  backends,
  etcdConnections,
  loadBalancers,
  addressHolder,
  hostPorts,
  balancerRemoval,
  nameServers,
  approver,
  defaultClass,
  provisioner,
  volumeFolders,
];

export function startAgent(settings: Settings, log: Log, signal: AbortSignal): void {
  runReconcilers(RECONCILERS, { settings, log, api: apiClients(settings, signal) }, signal);
}

/** Until `signal` aborts. Each has a loop of its own, so one that fails holds up no other. */
export function runReconcilers(
  reconcilers: Reconciler[],
  { settings, log, api }: Pick<Context, "settings" | "log" | "api">,
  signal: AbortSignal,
): void {
  setMaxListeners(0, signal);
  const informers = new Informers(api, signal, log);
  const running = reconcilers
    .filter(({ runsOn }) => runsOn(settings))
    .map(({ name, resync, wakesOn, reconcile }) => {
      const again = (seconds: number): void => void setTimeout(loop.wake, seconds * 1000).unref();
      const context: Context = {
        settings,
        log,
        api,
        again,
        read: (collection) => informers.read(collection, loop.wake),
        versionOf: (collection) => informers.versionOf(collection),
      };
      const loop: Loop = new Loop({ name, signal, log, every: resync * 1000, gap: 200 }, () => reconcile(context));
      return { loop, wakesOn };
    });
  const onKernelEvent = (line: string): void => {
    for (const { loop, wakesOn } of running) if (wakesOn?.test(line)) loop.wake();
  };
  new Loop({ name: "ip monitor", signal, log, every: 2000 }, () => monitor(onKernelEvent, signal));
  if (settings.hasOverlay || settings.loadBalancer === "pool")
    new Loop({ name: "nft monitor", signal, log, every: 2000 }, () => monitorTables(onKernelEvent, signal));
}
