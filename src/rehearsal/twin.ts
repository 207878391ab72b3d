import { randomUUID } from "node:crypto";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import type { Backup } from "../backup/archive.ts";
import { keysForRestore } from "../backup/restore-keys.ts";
import { refuse } from "../errors.ts";
import type { Layer } from "../image/image.ts";
import type { Member } from "../machines/plan.ts";
import { readUserContent } from "../node/config.ts";
import { contentOf } from "../node/input.ts";
import { PATCHES } from "../node/static-pods.ts";
import { DAY, issue, type KeyPair } from "../pki/certificates.ts";
import { type ClusterKeys, createKeys } from "../pki/keys.ts";
import { registryKeys } from "../pki/registry.ts";
import { IsolatedMachines } from "../providers/isolated.ts";
import type { DesiredState } from "../reconcile/desired-state.ts";
import { type ReconcileOptions, resolveOptions } from "../reconcile/options.ts";
import { Session } from "../reconcile/session.ts";
import type { Event } from "../reconcile/types.ts";
import { hostPort } from "../spec/addresses.ts";
import type { Cluster, Host } from "../spec/cluster.ts";
import { runsApiServer } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";
import { withLayers } from "./images.ts";
import type { TwinHost } from "./layout.ts";
import type { Production } from "./production.ts";
import { guardSigners } from "./signers.ts";
import { clusterForTwin, hostForTwin } from "./twin-spec.ts";

/** The twin's own CAs and service-account key. Of production's keys it has only those that open the backup's data. */
export async function keysForTwin(
  production: ClusterKeys,
  backup: Backup,
  identity: string | undefined,
): Promise<ClusterKeys> {
  // A drill must show that the backup's own keys will do.
  const hasKeys = backup.about && (identity !== undefined || !backup.hasEncryptedKeys);
  const { encryption, encryptionConfig } = (await keysForRestore(hasKeys ? undefined : production, backup, identity))
    .keys;
  const registry = production.registry && (await registryKeys(undefined, Date.now()));
  return { ...(await createKeys()), encryption, encryptionConfig, registry, adoptedSecrets: production.adoptedSecrets };
}

/** A twin's machines, its keys, and a state store of its own. Nothing here can name a host of production. */
export class Twin {
  readonly production: Production;
  readonly folder: string;
  readonly machines: IsolatedMachines;
  readonly hosts: TwinHost[];
  readonly keys: ClusterKeys;
  /** The container images that its nodes get besides the cluster image's. */
  readonly layers: Layer[] = [];
  /** The kernel settings that its machines have for themselves. */
  settable: ReadonlySet<string> = new Set();
  readonly id = randomUUID();

  constructor(production: Production, folder: string, hosts: TwinHost[], keys: ClusterKeys) {
    this.production = production;
    this.folder = folder;
    this.machines = new IsolatedMachines(folder);
    this.hosts = hosts;
    this.keys = keys;
  }

  /** The hosts that it has before the change. */
  get present(): TwinHost[] {
    return this.hosts.filter(({ now }) => now);
  }

  /** `host:port` of every API server, before and after the change. */
  get servers(): string[] {
    const { port } = this.production.desired.file.cluster.spec.api;
    return [...new Set(this.hosts.filter(runsApiServer).map(({ nodeAddress }) => hostPort(nodeAddress, port)))];
  }

  async createNetwork(): Promise<void> {
    const { session, desired } = this.production;
    await symlink(session.folders.cache, join(this.folder, "cache"));
    // The pods' MTU leaves room for a tunnel's headers.
    const mtus = [desired.file.cluster, desired.record.cluster].map(({ spec }) => (spec.network.mtu ?? 0) + 100);
    await this.machines.create(this.hosts, Math.max(1500, ...mtus));
    const settings = this.hosts.flatMap(({ now, after }) => [now?.host, after?.host]);
    this.settable = await this.machines.settable(settings.flatMap((host) => Object.keys(host?.sysctls ?? {})));
  }

  start(host: TwinHost): Promise<void> {
    return this.machines.start(host, this.production.session.folders.cache);
  }

  /** It has no public address: a client would dial that from this machine, and find production there. */
  member(twinHost: TwinHost, group: string, settings: Host): Member {
    const { name, role, nodeAddress, secondAddress } = twinHost;
    const host = { ...hostForTwin(settings, this.settable), address: nodeAddress, name, nodeAddress, secondAddress };
    return { group, role, host, target: this.machines.targetOf(twinHost) };
  }

  /** A credential of the twin's own CA, which is above RBAC. */
  administrator(): Promise<KeyPair> {
    return issue(this.keys.ca, {
      commonName: "garboard-rehearsal",
      organization: "system:masters",
      usage: "client",
      lifetime: 365 * DAY,
    });
  }

  /** Its events go to production's log and listener, without its plans' changes, which are not production's. */
  open<T>(
    use: (session: Session) => Promise<T>,
    more: { signal?: AbortSignal; onEvent?: (event: Event) => void; changes?: boolean } = {},
  ): Promise<T> {
    const { name, secrets, emit, signal, options } = this.production.session;
    const onEvent = (event: Event): void => {
      more.onEvent?.(event);
      if (event.type === "plan") emit({ ...event, plan: { ...event.plan, changes: [], warnings: [], faults: [] } });
      else if (event.type !== "warning" && event.type !== "host-waiting") emit(event);
    };
    const own = { home: this.folder, state: join(this.folder, "state"), stateIdentity: "", verbose: options.verbose };
    return Session.open(
      name,
      { name: "rehearse", changes: more.changes ?? true, secrets },
      { ...own, onEvent, signal: more.signal ?? signal },
      use,
    );
  }

  /** Production's desired state, with the twin's machines and keys. */
  async desired(
    { secrets }: Session,
    given: {
      cluster: Cluster;
      members: Member[];
      record: (cluster: Cluster) => ClusterRecord;
      images: DesiredState["images"];
    },
    options: Partial<ReconcileOptions> = {},
  ): Promise<DesiredState> {
    const { file, addons } = this.production.desired;
    const { members } = given;
    const cluster = clusterForTwin(given.cluster, members);
    const content = await readUserContent(cluster, secrets);
    secrets.learn(cluster, content.files);
    const record = given.record(cluster);
    const ofImages = given.images.flatMap(({ variants }) => variants.map(({ kubeadm }) => kubeadm));
    const patches = members.flatMap(({ host }) => host.files.filter(({ path }) => path.startsWith(PATCHES)));
    const texts = patches.map((patch) => (patch.from ? contentOf(content, patch.from).toString() : patch.content));
    const overrides = members.map(({ host }) => host.overrides);
    refuse(
      guardSigners([cluster.kubeadm, record.status.adopted?.kubeadm, ofImages, overrides, texts]),
      "invalid-option",
    );
    const machines = {
      members,
      changes: [],
      provision: [],
      dispose: [],
      progress: "settled",
      reachable: "now",
    } satisfies DesiredState["machines"];
    return {
      ...{ content, addons, machines, keys: this.keys, isNew: false, hasNewKeys: false },
      file: { cluster, warnings: [], locate: file.locate, missingFiles: file.missingFiles },
      record,
      images: given.images.map((image) => withLayers(image, this.layers)),
      provider: { plan: async () => machines },
      options: resolveOptions({ ...options, yes: true }),
    };
  }
}
