import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { ifExists, readJson } from "../os/files.ts";
import { overlap } from "../spec/addresses.ts";
import type { Reconciler } from "./reconciler.ts";

// A pod gets a copy of the host's resolv.conf when it is made, and CoreDNS reads that when it starts. So once DHCP or the
// operator has given the host other name servers, no pod could resolve a name outside the cluster. This brings the copy
// up to date, and has CoreDNS reload, which drops no query.

const KUBELET_CONFIG = "/var/lib/kubelet/config.yaml";
const BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const SERVER = /^nameserver[ \t]+(\S+).*\n?/gm;
/** The kubelet passes on no more. */
const MOST_SERVERS = 3;

interface DnsPod {
  metadata: { uid: string };
  spec: { dnsPolicy?: string; dnsConfig?: { nameservers?: string[] } };
}

/** What is read of a container's config.json. */
interface Bundle {
  annotations?: Record<string, string>;
  mounts?: { destination: string; source: string }[];
}

/** The host's file as it was at the last complete pass. */
let followed: string | undefined;

export const nameServers: Reconciler = {
  name: "CoreDNS's name servers",
  runsOn: () => true,
  // A pass that finds the file as it was starts no process and sends no request.
  resync: 5,
  async reconcile({ settings, api, log }) {
    const config = (await ifExists(readFile(KUBELET_CONFIG, "utf8"))) ?? "";
    const path = /^resolvConf: (\/.*)$/m.exec(config)?.[1];
    const found = path && (await ifExists(stat(path)));
    if (!found || followed === `${path} ${found.ino} ${found.mtimeMs}`) return;
    const servers = serversIn(await readFile(path, "utf8"));
    // While the host has no server that works in a pod, the last ones are the best there is.
    if (servers.length > 0 && !servers.some((server) => server === "::1" || overlap("127.0.0.0/8", server))) {
      const query = { labelSelector: "k8s-app=kube-dns", fieldSelector: `spec.nodeName=${settings.name}` };
      for (const pod of await api.kubelet.list<DnsPod>("/api/v1/namespaces/kube-system/pods", query)) {
        if (await update(pod, servers)) log(`CoreDNS now forwards to ${servers.join(", ")}`);
      }
    }
    followed = `${path} ${found.ino} ${found.mtimeMs}`;
  },
};

function serversIn(resolvConf: string): string[] {
  const servers = [...resolvConf.matchAll(SERVER)].map(([, server = ""]) => server);
  return [...new Set(servers)].slice(0, MOST_SERVERS);
}

/** Resolves to whether it changed anything. A pod whose servers are the user's choice is left alone. */
async function update({ metadata, spec }: DnsPod, servers: string[]): Promise<boolean> {
  if (spec.dnsPolicy !== "Default" || spec.dnsConfig?.nameservers?.length) return false;
  const bundles = await bundlesOf(metadata.uid);
  const copy = bundles
    .flatMap(({ mounts = [] }) => mounts)
    .find(({ destination }) => destination === "/etc/resolv.conf");
  if (!copy) return false;
  const text = await readFile(copy.source, "utf8");
  if (serversIn(text).join() === servers.join()) return false;
  // In place, because the file is mounted.
  await writeFile(copy.source, servers.map((server) => `nameserver ${server}\n`).join("") + text.replace(SERVER, ""));
  // One that is not running reads the file when it starts.
  const running = bundles.find(({ annotations }) => annotations?.["io.kubernetes.cri.container-name"] === "coredns");
  const pid = running && Number(await ifExists(readFile(`${BUNDLES}/${running.id}/init.pid`, "utf8")));
  if (pid) process.kill(pid, "SIGUSR1");
  return true;
}

/** The pod's sandbox and containers, as containerd runs them. */
async function bundlesOf(uid: string): Promise<(Bundle & { id: string })[]> {
  const ids = (await ifExists(readdir(BUNDLES))) ?? [];
  const all = await Promise.all(
    ids.map(async (id) => ({ id, ...(await readJson<Bundle>(`${BUNDLES}/${id}/config.json`)) })),
  );
  return all.filter(({ annotations }) => annotations?.["io.kubernetes.cri.sandbox-uid"] === uid);
}
