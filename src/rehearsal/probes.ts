import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { unlessDown } from "../cluster/observe/observe.ts";
import { GarboardError } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { isReady } from "../kube/objects.ts";
import { assetPath } from "../os/files.ts";
import { hostPort } from "../spec/addresses.ts";
import { backendsOf, SERVICES, type Service } from "./admission.ts";
import type { TwinHost } from "./layout.ts";
import { workloadOf } from "./pods.ts";
import type { ProbeTargets } from "./prober.ts";
import type { Gaps } from "./result.ts";
import { standInReason } from "./stand-ins.ts";
import type { Twin } from "./twin.ts";
import { PROGRAM } from "./twin-controller.ts";
import type { Workload } from "./workloads.ts";

const MOST_SERVICES = 40;

/** The node from whose network the twin is called: one that the change keeps, if there is any. */
export function vantagePoint({ hosts }: Twin): TwinHost {
  return hosts.find(({ now, after }) => now && after) ?? (hosts.find(({ after }) => after) as TwinHost);
}

/** With Nodes left out, only the real pods of `vital` workloads are sure to stay on machines. */
function probedServices(
  services: Service[],
  workloads: Workload[],
  vital: string[] | undefined,
): ProbeTargets["services"] {
  const pods = workloads.flatMap((one) => one.pods).filter(isReady);
  const targets = services.flatMap((service) => {
    const { metadata, spec } = service;
    const backends = backendsOf(service, pods);
    const port = spec.ports?.find(({ protocol }) => protocol === "TCP")?.port;
    const isReal =
      backends.length > 0 &&
      backends.every((pod) => !vital || (vital.includes(workloadOf(pod)) && !standInReason(pod)));
    return isReal && port && spec.clusterIP && spec.clusterIP !== "None"
      ? { name: `${metadata.namespace}/${metadata.name}`, host: spec.clusterIP, port }
      : [];
  });
  return targets.slice(0, MOST_SERVICES);
}

/** Runs `work` while the API and the Services are called. */
export async function underProbes<T>(
  twin: Twin,
  api: KubeClient,
  workloads: Workload[],
  vital: string[] | undefined,
  work: () => Promise<T>,
): Promise<[T, Gaps]> {
  const [before, after] = [
    twin.production.desired.record.cluster.spec.api,
    twin.production.desired.file.cluster.spec.api,
  ];
  const { virtualIP, port } = before;
  const targets: ProbeTargets = {
    servers: virtualIP && virtualIP === after.virtualIP ? [hostPort(virtualIP, port)] : twin.servers,
    credentials: { ca: twin.keys.ca.cert, ...(await twin.administrator()) },
    services: probedServices(await api.list<Service>(SERVICES), workloads, vital),
  };
  const [program, ...args] = await twin.machines.onNetworkOf(
    vantagePoint(twin),
    process.execPath,
    assetPath(PROGRAM),
    "probe",
  );
  // In a session of its own it leaves Ctrl-C to garboard, and it ends with its input.
  const child = spawn(program, args, { detached: true, stdio: ["pipe", "pipe", "ignore"] });
  child.stdin.on("error", () => {}).write(`${JSON.stringify(targets)}\n`);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const next = async (): Promise<string> => {
    const { done, value } = await lines.next();
    if (done) throw new GarboardError("command-failed", "the probes of the twin have stopped");
    return value;
  };
  try {
    await next();
    const result = await work();
    child.stdin.end();
    const gaps = JSON.parse(await next()) as Gaps;
    // A Service that the change has deleted was meant to stop answering.
    const left = await unlessDown(api.list<Service>(SERVICES));
    const names = left?.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
    return [result, { ...gaps, services: gaps.services.filter(({ name }) => names?.includes(name) ?? true) }];
  } finally {
    child.kill();
  }
}
