import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { type Call, type Credentials, KubeClient, parse, routeTo } from "../kube/client.ts";
import type { Log } from "../kube/loop.ts";
import { Watch } from "../kube/watch.ts";
import { CONFIG } from "../node/input.ts";
import type { Collection, Context } from "./reconciler.ts";
import type { Settings } from "./settings.ts";

/** The kubelet renews its certificate by itself, and then moves this link. The file also holds the key. */
const KUBELET_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const ADMIN_KUBECONFIG = "/etc/kubernetes/super-admin.conf";

type KeyPair = Record<"cert" | "key", string>;

async function kubeletKeyPair(): Promise<KeyPair> {
  const pem = await readFile(KUBELET_CERTIFICATE, "utf8");
  return { cert: pem, key: pem };
}

/** kubeadm writes this kubeconfig, with one user whose certificate and key are embedded. */
async function adminKeyPair(): Promise<KeyPair> {
  const kubeconfig = await readFile(ADMIN_KUBECONFIG, "utf8");
  const embedded = (field: RegExp): string => atob(field.exec(kubeconfig)?.[1] ?? "");
  return { cert: embedded(/client-certificate-data: (\S+)/), key: embedded(/client-key-data: (\S+)/) };
}

/** Through the node's API proxy. Certificates and CAs rotate under a running agent, so each request reads them anew. */
export function apiClients({ apiProxyPort }: Settings, signal: AbortSignal): Context["api"] {
  const client = (keyPair: () => Promise<KeyPair>): KubeClient => {
    let last: Credentials = {};
    const read = async (): Promise<Credentials> => {
      const now = { ...(await keyPair()), ca: await readFile(`${CONFIG}/ca.crt`, "utf8") };
      // The client parses each object once.
      if (!isDeepStrictEqual(now, last)) last = now;
      return last;
    };
    // Each watch holds a connection, and a list of many Nodes is slow.
    const limits = { sockets: Infinity, timeout: 60_000 };
    return new KubeClient([routeTo(`127.0.0.1:${apiProxyPort}`)], { read }, signal, limits);
  };
  return { kubelet: client(kubeletKeyPair), admin: client(adminKeyPair) };
}

/** For a write that every control plane makes. If another was quicker, or the object is gone, a watch will say so. */
export async function sendUnlessRaced(api: KubeClient, call: Call): Promise<void> {
  const reply = await api.send(call);
  if (reply.status !== 409 && reply.status !== 404) parse(reply, call.path);
}

/** A merge patch of an object's metadata, which does nothing once the object has another version. */
export function patchIfUnchanged(
  api: KubeClient,
  path: string,
  resourceVersion: string,
  metadata: object,
): Promise<void> {
  const body = { metadata: { ...metadata, resourceVersion } };
  return sendUnlessRaced(api, { method: "PATCH", path, body, type: "application/merge-patch+json" });
}

interface Informer<T> {
  watch: Watch<T>;
  readers: Set<() => void>;
}

/** One list-and-watch for each collection that some reconciler has read. */
export class Informers {
  private readonly informers = new Map<Collection<unknown>, Informer<unknown>>();
  private readonly api: Context["api"];
  private readonly signal: AbortSignal;
  private readonly log: Log;

  constructor(api: Context["api"], signal: AbortSignal, log: Log) {
    this.api = api;
    this.signal = signal;
    this.log = log;
  }

  /** `wake` is called whenever the collection changes from now on. */
  read<T>(collection: Collection<T>, wake: () => void): T[] | undefined {
    const informer = (this.informers.get(collection) as Informer<T> | undefined) ?? this.start(collection);
    informer.readers.add(wake);
    return informer.watch.isSynced ? informer.watch.values() : undefined;
  }

  versionOf(collection: Collection<unknown>): string {
    return this.informers.get(collection)?.watch.version ?? "0";
  }

  private start<T>(collection: Collection<T>): Informer<T> {
    const { path, identity, ...options } = collection;
    const readers = new Set<() => void>();
    const watch = new Watch(this.api[identity], path, this.signal, {
      ...options,
      onChange(isSame) {
        if (!isSame) for (const wake of readers) wake();
      },
      onError: (error) => this.log(`watching ${path}: ${error ?? "works again"}`),
    });
    this.informers.set(collection, { watch, readers });
    return { watch, readers };
  }
}
