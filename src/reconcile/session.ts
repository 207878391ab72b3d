import { setMaxListeners } from "node:events";
import { availableParallelism, hostname } from "node:os";
import { clientFor, directRouteTo, tunnelTo } from "../cluster/observe/access.ts";
import type { Observer } from "../cluster/observe/observe.ts";
import type { ClusterPlan } from "../cluster/plan/intent.ts";
import type { ClusterStep, Runtime } from "../cluster/steps/runtime.ts";
import { runSteps } from "../engine/run.ts";
import { GarboardError, type Location, type Problem, toProblem } from "../errors.ts";
import { perform } from "../host/actions.ts";
import { SshPool } from "../host/ssh.ts";
import type { KubeClient, Route } from "../kube/client.ts";
import { sha256 } from "../os/files.ts";
import { type Folders, folders } from "../os/folders.ts";
import { formatList } from "../os/format.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { providerOf, settingsOf } from "../providers/lookup.ts";
import type { Provider } from "../providers/provider.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { WrittenPaths } from "../spec/paths.ts";
import { clusterName } from "../spec/schema.ts";
import { Secrets } from "../spec/secrets.ts";
import { type ClusterRecord, type HostRecord, State } from "../state/state.ts";
import type { Lock, Store } from "../state/store.ts";
import { rememberCheckout } from "./checkouts.ts";
import { Generation } from "./generation.ts";
import { awaitOtherRun, takeLock } from "./lock.ts";
import { RunLog } from "./run-log.ts";
import { openStore } from "./store.ts";
import { StoredPaths } from "./stored-paths.ts";
import type { Event, Options, Plan } from "./types.ts";

/** More copies than this only share the same link and cores, and delay the ones that are needed first. */
const COPIES_AT_ONCE = Math.min(16, 2 * availableParallelism());

export function checkName(name: string): void {
  if (clusterName.safeParse(name).success) return;
  throw new GarboardError("invalid-option", `${JSON.stringify(name)} is not a cluster's name`, {
    hint: "give the name from metadata.name; `garboard list` shows them.",
  });
}

export interface Verb {
  name: string;
  /** It holds the cluster's lock. */
  changes?: boolean;
  logged?: boolean;
  /** It plans without the lock, so its plan says if another run has that. */
  plans?: boolean;
  /** Those of its file, if it has one. */
  paths?: WrittenPaths | undefined;
  /** It sends the API no write, not even as a dry run. */
  readsOnly?: boolean;
  /** Those that another session has read already. */
  secrets?: Secrets;
}

/** What one operation on one cluster holds open. */
export class Session {
  readonly name: string;
  readonly options: Options;
  readonly folders: Folders;
  readonly store: Store;
  readonly state: State<ClusterKeys>;
  readonly paths: StoredPaths;
  readonly secrets: Secrets;
  readonly signal: AbortSignal;
  readonly pool: SshPool;
  private readonly clients: KubeClient[] = [];
  private readonly providers: Provider[] = [];
  private log: RunLog | undefined;
  private otherRun: Problem | undefined;
  private readonly isLocked: boolean;
  private readonly readsOnly: boolean;

  private constructor(name: string, store: Store, verb: Verb, options: Options, lock: Lock | undefined) {
    const { paths, readsOnly = false, secrets = new Secrets() } = verb;
    this.secrets = secrets;
    this.readsOnly = readsOnly;
    this.name = name;
    this.isLocked = lock !== undefined;
    this.options = options;
    this.folders = folders(options.home);
    this.store = store;
    this.paths = new StoredPaths(name, options, paths);
    this.state = new State(store, name, this.paths);
    this.signal = AbortSignal.any([options.signal, lock?.lost].filter((signal) => signal !== undefined));
    setMaxListeners(0, this.signal);
    const { ask, acceptNewHostKeys } = options;
    let key: Promise<string> | undefined;
    const machineKey = (): Promise<string> => {
      key ??= Promise.all([import("../pki/machines.ts"), this.state.keys()]).then(
        ([{ MachineKeys }, { machines = "" }]) => new MachineKeys(machines).login().privateKey,
      );
      return key;
    };
    const isFromState = (path: string): boolean => !paths?.has(path);
    const { signal } = this;
    const onNotice = (message: string): void => this.emit({ type: "stage", message });
    this.pool = new SshPool({ signal, secrets, ask, onNotice, acceptNewHostKeys, machineKey, isFromState });
  }

  static async open<T>(name: string, verb: Verb, options: Options, use: (session: Session) => Promise<T>): Promise<T> {
    checkName(name);
    const store = openStore(options);
    const lock = verb.changes ? await takeLock(store, name, verb.name, options) : undefined;
    const session = new Session(name, store, verb, options, lock);
    try {
      if (verb.logged) {
        session.log = new RunLog(session.folders.logs, name, verb.name);
        session.emit({ type: "log-file", path: session.log.path });
      }
      if (verb.paths) await rememberCheckout(name, verb.paths.folder, !!verb.changes, options);
      session.otherRun = verb.plans ? await awaitOtherRun(store, name, options) : undefined;
      if (session.otherRun) session.emit({ type: "warning", problem: session.otherRun });
      return await use(session);
    } catch (error) {
      for (const problem of [toProblem(error), ...(error instanceof GarboardError ? error.problems : [])]) {
        session.log?.write(`error: ${[problem.message, problem.log ?? []].flat().join("\n")}`);
      }
      throw error;
    } finally {
      for (const client of session.clients) client.close();
      await Promise.all(session.providers.map((provider) => provider.close?.()));
      await session.pool.close();
      await lock?.release();
      session.log?.close();
      session.log = undefined;
    }
  }

  readonly emit = (raw: Event): void => {
    // These quote other programs, which may repeat what they were given.
    const isQuoting = raw.type === "step-waiting" || raw.type === "step-retrying";
    const event = isQuoting ? { ...raw, reason: this.secrets.redact(raw.reason) } : raw;
    this.log?.event(event);
    this.options.onEvent?.(event);
  };

  async existingRecord(): Promise<ClusterRecord> {
    const record = await this.state.record();
    if (record) return record;
    const names = await State.names(this.store);
    throw new GarboardError("not-found", `there is no cluster ${this.name} in ${this.store.location}`, {
      hint: names.length > 0 ? `it holds ${formatList(names)}.` : "check --state and GARBOARD_HOME.",
    });
  }

  async provider(cluster: Cluster, clusterId: string): Promise<Provider> {
    const context = { cluster, clusterId, settings: settingsOf(cluster), folders: this.folders, ssh: this.pool };
    const provider = await providerOf(cluster).open(context);
    this.providers.push(provider);
    return provider;
  }

  /** Stands for a place in the file, for commands that have none. */
  readonly locate = (): Location => ({ file: `the state of ${this.name}`, line: 1, column: 1 });

  observer(seconds = this.options.wait ?? 60): Observer {
    const onWaiting = (host: string, reason: string): void => this.emit({ type: "host-waiting", host, reason });
    return { pool: this.pool, signal: this.signal, patience: seconds * 1000, onWaiting };
  }

  async client(routes: Route[], keys: ClusterKeys): Promise<KubeClient> {
    const client = await clientFor(routes, keys, this.signal, { readsOnly: this.readsOnly });
    this.clients.push(client);
    return client;
  }

  routes(controlPlanes: HostRecord[], { spec: { api } }: { spec: { api: { port: number } } }): Route[] {
    return [
      ...controlPlanes.map((host) => tunnelTo(host, api.port, this.pool)),
      ...controlPlanes.flatMap((host) => directRouteTo(host, api.port)),
    ];
  }

  async confirm(prompt: string, yes: boolean | undefined): Promise<void> {
    if (yes) return;
    if (!this.options.ask) {
      throw new GarboardError("declined", "there is nobody to ask; nothing was changed", { hint: "add --yes." });
    }
    if ((await this.options.ask({ type: "confirm", prompt })) !== true) {
      throw new GarboardError("declined", "not confirmed; nothing was changed");
    }
  }

  /** Tells the listener of a plan and its warnings. */
  announce(
    { changes, warnings, unreachable, steps }: Omit<ClusterPlan, "servers" | "hasNextPass">,
    faults: Plan["faults"] = [],
  ): Plan {
    const shown = steps.map(({ id, title, host, needs, enough, follows }) => ({
      id,
      title,
      host,
      needs,
      enough,
      follows,
    }));
    const all = this.otherRun ? [this.otherRun, ...warnings] : warnings;
    const plan = { cluster: this.name, changes, warnings: all, unreachable, faults, steps: shown };
    for (const problem of warnings) this.emit({ type: "warning", problem });
    this.emit({ type: "plan", plan });
    return plan;
  }

  private readonly perform: Runtime["perform"] = (host, action, control) =>
    perform(this.pool.to(host.target), action, control, {
      secrets: this.secrets,
      verbose: this.options.verbose ?? false,
    });

  /** From here on, these control planes make garboard refuse every other copy of the state. */
  async beginGeneration(controlPlanes: HostRecord[]): Promise<Generation> {
    const generation = new Generation(await this.state.advance(), this.perform);
    await generation.tell(controlPlanes, this.signal);
    return generation;
  }

  /** Steps reach the API through `servers`. */
  async run(steps: ClusterStep[], servers: HostRecord[] = []): Promise<void> {
    if (steps.length === 0) return;
    const { state, secrets } = this;
    const connect = async (): Promise<KubeClient> =>
      this.client(this.routes(servers, (await this.existingRecord()).cluster), await state.keys());
    // A federation has no hosts of its own, and so no record here.
    const isChange = this.isLocked && (await state.record()) !== undefined;
    const generation = isChange ? await this.beginGeneration(servers) : undefined;
    let api: Promise<KubeClient> | undefined;
    const runtime: Runtime = {
      state,
      secrets,
      holder: `garboard on ${hostname()} (state ${sha256(this.store.location).slice(0, 8)})`,
      api() {
        api ??= connect();
        return api;
      },
      perform: generation?.perform ?? this.perform,
    };
    this.emit({ type: "run-started", steps: steps.map(({ id, title, host }) => ({ id, title, host })) });
    try {
      await runSteps(steps, runtime, {
        signal: this.signal,
        emit: this.emit,
        limits: { copy: COPIES_AT_ONCE, single: 1, "beside-etcd": 1 },
      });
    } finally {
      this.emit({ type: "run-ended" });
    }
  }
}
