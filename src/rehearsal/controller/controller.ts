import { setMaxListeners } from "node:events";
import { KubeClient, routeTo } from "../../kube/client.ts";
import { type Log, Loop } from "../../kube/loop.ts";
import { renewLeases, runPods } from "./left-out.ts";
import { Placement } from "./placement.ts";
import { ownMutations, serve } from "./server.ts";
import { settingsIn } from "./settings.ts";
import { View } from "./view.ts";
import { Webhooks } from "./webhooks.ts";

/** Keeps a twin's stand-ins and left-out Nodes going. It is a program of its own, since a twin may outlive the rehearsal. */
export async function startController(file: string, log: Log, signal: AbortSignal): Promise<void> {
  setMaxListeners(0, signal);
  const settings = settingsIn(file);
  const { servers, ca, client } = settings();
  const api = new KubeClient(servers.map(routeTo), { ca, ...client }, signal, { sockets: 32 });
  const loops: Loop[] = [];
  const view = new View(api, signal, () => {
    for (const loop of loops) loop.wake();
  });
  const webhooks = new Webhooks(api, view);
  const placement = new Placement(view);
  await serve(api, view, placement, settings);

  let isInstalled = false;
  const admission = async (): Promise<void> => {
    if (!view.isSynced) return;
    if (!isInstalled) await api.apply(ownMutations(settings()));
    isInstalled = true;
    await webhooks.reconcile(settings());
  };
  const common = { signal, log, every: 500, gap: 100 };
  loops.push(
    new Loop({ ...common, name: "placement" }, () => placement.release(api, settings())),
    new Loop({ ...common, name: "admission" }, admission),
    new Loop({ ...common, name: "pods of left-out Nodes" }, () => runPods(api, view.pods.values(), settings().leftOut)),
  );
  new Loop({ signal, log, name: "leases", every: 15_000 }, () => renewLeases(api, settings().leftOut));
}
