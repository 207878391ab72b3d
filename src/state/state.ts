import { randomUUID } from "node:crypto";
import type { z } from "zod";
import { GarboardError } from "../errors.ts";
import { memoizeByIdentity } from "../os/memoize.ts";
import { withoutValues } from "../spec/addon-values.ts";
import type { ChartLock } from "../spec/addons.ts";
import type { Cluster, SshTarget } from "../spec/cluster.ts";
import { withDefaults } from "../spec/defaults.ts";
import { LATEST_DEFAULTS } from "../spec/new-defaults.ts";
import { pack, unpack } from "../spec/packed.ts";
import { clusterSchema, type Role } from "../spec/schema.ts";
import type { Sourced } from "../spec/sources.ts";
import type { Status } from "../spec/status.ts";
import {
  CLUSTER_RECORD,
  FEDERATION_RECORD,
  formatDocument,
  type Migration,
  parseDocument,
  unusable,
} from "./document.ts";
import { type Generations, generationsOf, withNext } from "./generations.ts";
import { GrantStore, type StoredGrant } from "./grants.ts";
import { migrateRecord } from "./migrations.ts";
import { clusterKeys, clusterRecord } from "./schemas.ts";
import type { Store } from "./store.ts";

/** A host that we own. It is written down before the host is touched, and dropped after it is reset. */
export interface HostRecord {
  name: string;
  role: Role;
  group: string;
  machineId: string;
  /** The address that other nodes use. */
  nodeAddress: string;
  /** With two IP families, its address of the second, if it has one. */
  secondAddress?: string | undefined;
  /** The name or address at which this machine reaches it, if it does so directly. */
  publicAddress?: string | undefined;
  target: SshTarget;
  /** Its etcd member may have run, so it must never be given an initial member's empty data again. */
  etcdStarted?: boolean | undefined;
  /** It is joining a running etcd, and may have no vote yet. */
  admitting?: boolean | undefined;
  /** It was adopted, and keeps its own binaries and files while what the file asks of it has this digest. */
  asFound?: string | undefined;
  /** It is past the drain of its removal, or is to be reset before it joins again. */
  leaving?: boolean | undefined;
  /** The digest of what the file asked of it when an apply last finished there. */
  applied?: string | undefined;
}

/** An unfinished restore. */
export interface RestoreRecord {
  /** Gives the restored etcd an identity that old members do not share. */
  id: string;
  path: string;
  digest: string;
  /** Where etcd's revisions go on from. */
  revision: number;
  /** Old control planes that the user has declared dead. */
  dead: string[];
  /** No old member runs any more. */
  stopped: boolean;
}

/** More than etcd can write, so that a restore's revisions lie beyond all of the old cluster's, however long it ran. */
const REVISIONS_PER_MILLISECOND = 100;

export function restoredRevision(): number {
  return Date.now() * REVISIONS_PER_MILLISECOND;
}

/** The builds of one stock image that a cluster has used. */
export interface StockBuilds {
  /** Its source and versions. */
  of: string;
  /** When the list began, in milliseconds. */
  since: number;
  /** Of their layers, as hosts report them. */
  digests: string[];
}

/** What cannot be observed. */
export interface ClusterRecord {
  id: string;
  created: string;
  /** The file as it was last applied, with its source settled. */
  cluster: Cluster;
  /** The names of the files that were merged into it, if there were several. */
  files?: string[] | undefined;
  status: Status;
  /** By add-on: the version that its range stands for. */
  charts?: Record<string, ChartLock> | undefined;
  stock?: StockBuilds | undefined;
  /** The versions that every control plane has reached. */
  kubernetes: string;
  etcd: string;
  /** The version that an unfinished upgrade is going to, and the backup from before it. */
  upgrade?: { kubernetes: string; backup: string } | undefined;
  /** The source that an unfinished move to another began with. */
  movingFrom?: Sourced | undefined;
  restore?: RestoreRecord | undefined;
  /** The members with which etcd began. */
  initialMembers: { name: string; address: string }[];
  hosts: HostRecord[];
  /** The roles for which bundles have been made. */
  enrols?: Role[] | undefined;
  adopting?: boolean | undefined;
  deleting?: boolean;
  generations?: Generations | undefined;
  /** keys.json may not be older than this. */
  keysRevision?: number | undefined;
}

const KEYS = "keys.json";

/** Counts the writes of keys.json. */
type Revised<Keys> = Keys & { revision?: number | undefined };

export function newRecord(cluster: Cluster, kubernetes: string, etcd: string): ClusterRecord {
  const created = new Date().toISOString();
  const status = { defaults: LATEST_DEFAULTS, kubeProxySizesConntrack: cluster.spec.defaults !== 0 };
  return { id: randomUUID(), created, cluster, status, kubernetes, etcd, initialMembers: [], hosts: [] };
}

/** The source that the cluster has. A move to another counts once it has finished. */
export function formerSource({ cluster, movingFrom }: Pick<ClusterRecord, "cluster" | "movingFrom">): Sourced {
  return movingFrom ?? { source: cluster.spec.source };
}

/** A stored spec lacks the fields that later releases have added. */
const completed = memoizeByIdentity((cluster: Cluster): Cluster => unpack(withDefaults(clusterSchema, cluster)));

/** A stored record's paths are the same on every machine, and those in memory are this machine's. */
export interface PathConverter {
  local(record: ClusterRecord): Promise<ClusterRecord>;
  portable(record: ClusterRecord): ClusterRecord;
  portableCluster(cluster: Cluster): Cluster;
}

const AS_STORED: PathConverter = {
  local: async (record) => record,
  portable: (record) => record,
  portableCluster: (cluster) => cluster,
};

/** One cluster's documents in a store. */
export class State<Keys extends object> {
  private readonly paths: PathConverter;
  private readonly store: Store;
  private readonly name: string;
  private readonly waiting: ((record: ClusterRecord) => ClusterRecord)[] = [];
  /** Checking a document takes longer than reading it, and most reads find the same text. */
  private readonly parsed = new Map<string, { text: string; value: unknown }>();
  private writing: Promise<void> = Promise.resolve();

  private readonly local = memoizeByIdentity((record: ClusterRecord) => this.paths.local(record));

  constructor(store: Store, name: string, paths = AS_STORED) {
    this.paths = paths;
    this.store = store;
    this.name = name;
  }

  static names(store: Store): Promise<string[]> {
    return store.list(CLUSTER_RECORD);
  }

  async record(): Promise<ClusterRecord | undefined> {
    const stored = await this.read<ClusterRecord>(CLUSTER_RECORD, clusterRecord, migrateRecord);
    const record = stored && (await this.local(stored));
    return record && { ...record, cluster: completed(record.cluster) };
  }

  async keys(): Promise<Keys> {
    // The record is read first, since it is written last.
    const least = (await this.record())?.keysRevision ?? 0;
    const { revision = 0, ...keys } = await this.revisedKeys();
    if (revision >= least) return keys as Keys;
    throw unusable(this.store, this.name, KEYS, `is an older copy than ${CLUSTER_RECORD}`);
  }

  /** With its paths as they are stored. */
  portableCluster(cluster: Cluster): Cluster {
    return this.paths.portableCluster(cluster);
  }

  grants(clusterId: string): Promise<StoredGrant[]> {
    return new GrantStore(this.store, this.name).read(clusterId);
  }

  /** Keys first: a record never exists without them. */
  async create(record: ClusterRecord, keys: Keys): Promise<void> {
    if ((await this.store.read(this.name, FEDERATION_RECORD)) !== undefined) {
      const message = `${this.name} is the name of a federation in ${this.store.location}`;
      throw new GarboardError("refused", message, { hint: "give the cluster another." });
    }
    await this.store.write(this.name, KEYS, formatDocument({ revision: 1, ...keys }, 2));
    await this.write(record);
  }

  async writeKeys(keys: Keys): Promise<void> {
    const { revision = 0 } = await this.revisedKeys();
    await this.store.write(this.name, KEYS, formatDocument({ revision: revision + 1, ...keys }, 2));
  }

  /** Keeps the present keys under another name, since older backups may need them once they are replaced. */
  async keepKeys(): Promise<void> {
    const keys = await this.revisedKeys();
    await this.store.write(this.name, `keys-${keys.revision ?? 0}.json`, formatDocument(keys, 2));
  }

  /** Begins a generation, and resolves to the record that has it. */
  async advance(): Promise<ClusterRecord> {
    const { revision, ...keys } = await this.revisedKeys();
    // Keys of format 1 get their checksum here, once the hosts have been compared with them.
    if (revision === undefined) await this.writeKeys(keys as Keys);
    await this.change((record) => ({
      ...record,
      generations: withNext(generationsOf(record), Date.now()),
      keysRevision: revision ?? 1,
    }));
    return (await this.record()) as ClusterRecord;
  }

  /** Takes every generation up to this one as known. */
  catchUp(generation: number): Promise<void> {
    return this.change((record) => ({ ...record, generations: { since: generation, known: [] } }));
  }

  noteFiles(files: string[] | undefined): Promise<void> {
    return this.change((record) => ({ ...record, files }));
  }

  /** A plan may replace the whole record by one that it read earlier, which must not take the generations or files back. */
  update(change: (record: ClusterRecord) => ClusterRecord): Promise<void> {
    return this.change((record) => {
      const { generations, keysRevision, files } = record;
      return { ...change(record), generations, keysRevision, files };
    });
  }

  /** Changes happen in order, each to the latest record. Those that arrive during a write share the next one. */
  private change(change: (record: ClusterRecord) => ClusterRecord): Promise<void> {
    if (this.waiting.push(change) > 1) return this.writing;
    const write = async (): Promise<void> => {
      const changes = this.waiting.splice(0);
      const record = await this.record();
      if (!record) throw unusable(this.store, this.name, CLUSTER_RECORD, "is missing");
      const changed = changes.reduce((latest, next) => next(latest), record);
      await this.write(changed);
    };
    this.writing = this.writing.then(write, write);
    return this.writing;
  }

  updateHost(name: string, change: Partial<HostRecord>): Promise<void> {
    return this.update((record) => ({
      ...record,
      hosts: record.hosts.map((host) => (host.name === name ? { ...host, ...change } : host)),
    }));
  }

  dropHost(name: string): Promise<void> {
    return this.update((record) => ({ ...record, hosts: record.hosts.filter((host) => host.name !== name) }));
  }

  async erase(): Promise<void> {
    await new GrantStore(this.store, this.name).erase();
    for (const key of await this.store.keys(this.name)) {
      if (key !== CLUSTER_RECORD && key !== KEYS) await this.store.remove(this.name, key);
    }
    await this.store.remove(this.name, CLUSTER_RECORD);
    await this.store.remove(this.name, KEYS);
  }

  /** A chart's values may be secrets, and no command without a file needs them. */
  private write(local: ClusterRecord): Promise<void> {
    const record = this.paths.portable(local);
    const text = formatDocument({ ...record, cluster: pack(withoutValues(record.cluster)) });
    return this.store.write(this.name, CLUSTER_RECORD, text);
  }

  private async revisedKeys(): Promise<Revised<Keys>> {
    const keys = await this.read<Revised<Keys>>(KEYS, clusterKeys);
    if (keys) return keys;
    throw unusable(this.store, this.name, KEYS, "is missing");
  }

  private async read<T>(key: string, schema: z.ZodType, migrate?: Migration): Promise<T | undefined> {
    const text = await this.store.read(this.name, key);
    if (text === undefined) return undefined;
    const last = this.parsed.get(key);
    const value =
      last?.text === text ? (last.value as T) : parseDocument<T>(this.store, this.name, key, text, schema, migrate);
    this.parsed.set(key, { text, value });
    return value;
  }
}
