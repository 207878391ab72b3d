import { createServer, type Server } from "node:http";
import type { ClusterMonitor } from "./cluster-monitor.ts";
import type { WriteCounts } from "./context.ts";

export interface ControllerState {
  isReady: boolean;
  /** Undefined on a standby. */
  epoch: number | undefined;
  placements: number;
  clusters: readonly ClusterMonitor[];
  counts: WriteCounts;
}

function metrics({ epoch, placements, clusters, counts }: ControllerState): string {
  const family = (name: string, help: string, samples: [labels: string, value: number][]): string[] => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${name.endsWith("_total") ? "counter" : "gauge"}`,
    ...samples.map(([labels, value]) => `${name}${labels} ${value}`),
  ];
  const health = clusters.map((cluster): [string, number] => [`{cluster="${cluster.id}"}`, Number(cluster.isHealthy)]);
  const writes = Object.entries(counts).map(([kind, count]): [string, number] => [`{kind="${kind}"}`, count]);
  return [
    ...family("garboard_federation_active", "Whether this controller is the active one.", [
      ["", Number(epoch !== undefined)],
    ]),
    ...family("garboard_federation_epoch", "The epoch in which it is active, or 0.", [["", epoch ?? 0]]),
    ...family("garboard_federation_placements", "Placements in its copy.", [["", placements]]),
    ...family("garboard_federation_cluster_healthy", "Whether a cluster answers and has a Ready node.", health),
    ...family("garboard_federation_writes_total", "Writes to members, standbys and DNS.", writes),
    ...family("process_resident_memory_bytes", "Resident memory.", [["", process.memoryUsage.rss()]]),
    "",
  ].join("\n");
}

/** Serves /healthz, /readyz and /metrics. */
export function createProbes(read: () => ControllerState): Server {
  return createServer(({ url }, response) => {
    const state = read();
    const status = { "/healthz": 200, "/readyz": state.isReady ? 200 : 503, "/metrics": 200 }[url ?? ""] ?? 404;
    response.writeHead(status, { "content-type": "text/plain; version=0.0.4" });
    response.end(url === "/metrics" ? metrics(state) : `${status}\n`);
  });
}
