import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { federationStatus } from "../../../dist/index.js";
import { BareCluster } from "./bare-cluster.js";
import { startBind } from "./bind.js";
import { startLink } from "./link.js";
import { federationFile } from "./shop.js";

/** A concurrent test must pass its own `expect`. */
export const pollerOf =
  ({ poll }) =>
  (read) =>
    poll(read, { timeout: 40_000, interval: 200 });
export const soon = pollerOf(expect);

/** Three API servers and BIND for a file's tests. Controllers reach each through a link that can be cut. */
export function useBareClusters(records = []) {
  const clusters = [new BareCluster(), new BareCluster(), new BareCluster()];
  const [hub, eu, us] = clusters;
  const links = new Map();
  const lab = {
    ...{ hub, eu, us, links },
    site: ({ name, kubeconfig }) => {
      const { port } = links.get(clusters.find((cluster) => cluster.name === name));
      return { name, kubeconfig, server: `https://127.0.0.1:${port}` };
    },
    /** For the library, with a file of this spec. */
    async options(spec, name) {
      const all = { controllerImage: "registry.example.test/federation:1", leaseSeconds: 6, ...spec };
      return { home: lab.folder, yes: true, file: await federationFile(lab.folder, all, name) };
    },
    status: () => federationStatus({ home: lab.folder, name: "shop" }),
  };

  beforeAll(async () => {
    lab.folder = await mkdtemp(join(tmpdir(), "garboard-federation-"));
    lab.bind = await startBind(lab.folder, { records });
    links.set(lab.bind, await startLink(lab.bind.port));
    lab.dns = { rfc2136: { ...lab.bind.access, server: `127.0.0.1:${links.get(lab.bind).port}` } };
    await Promise.all([
      hub.start(lab.folder, "hub"),
      eu.start(lab.folder, "eu.example.test"),
      us.start(lab.folder, "us"),
    ]);
    for (const cluster of clusters) {
      links.set(cluster, await startLink(cluster.server.port));
      await cluster.setNode();
      cluster.startNamespaceController();
      cluster.runPods();
    }
  }, 300_000);
  afterEach(({ task }) => {
    for (const link of links.values()) link.mend();
    for (const cluster of clusters) {
      if (task.result.state === "fail") console.log(`${cluster.name}:\n${cluster.log}`);
      cluster.log = "";
    }
  });
  afterAll(async () => {
    await Promise.all([...clusters, lab.bind, ...links.values()].map((one) => one?.stop()));
    await rm(lab.folder, { recursive: true, force: true });
  });
  return lab;
}
