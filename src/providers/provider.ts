import type { z } from "zod";
import type { Change } from "../engine/change.ts";
import type { Problem } from "../errors.ts";
import type { SshPool } from "../host/ssh.ts";
import type { MachinePlan, MachineStep } from "../machines/plan.ts";
import type { LocalVolume } from "../node/volumes.ts";
import type { Folders } from "../os/folders.ts";
import type { OnProgress } from "../os/progress.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Cluster } from "../spec/cluster.ts";
import type { ClusterFile } from "../spec/file.ts";
import type { Reader } from "../spec/rule-reader.ts";
import type { Source } from "../spec/sources.ts";
import type { CommonChoices } from "../spec/starter.ts";
import type { Path } from "../spec/yaml.ts";
import type { ClusterRecord } from "../state/state.ts";

/**
 * All that the rest of garboard knows about a provider. Every command that reads a cluster file loads this, so the
 * code that makes machines is imported only inside `open`.
 */
export interface ProviderDefinition<Settings = unknown, Status = unknown> {
  /** The value of `spec.provider`, and the key of its settings in `spec` and in a group. */
  name: string;
  /** `listed`: groups have `hosts`, which are the user's. `created`: groups have a `size`. */
  machines: "listed" | "created";
  schemas: {
    spec?: z.ZodType<Settings>;
    group?: z.ZodType;
    /** What it stores in `record.status.provider`. */
    status?: z.ZodType<Status>;
  };
  /** `spec.NAME` gets its defaults, and is checked, even in a file that uses another provider. */
  isInEveryFile?: boolean;
  /** Rules that span fields. */
  check?(file: Reader): void;
  /** The ranges of its machines, which the pod and Service ranges must not overlap, with where each is set. */
  subnets?(file: Reader): [Path, string][];
  /** Settings that name a file on this machine. They are made absolute, and checked to exist. */
  files?: readonly FieldOf<Settings>[];
  /** Settings of the type `field.secret`. They are resolved like `files`, and redacted by `diagnose`. */
  secrets?: readonly FieldOf<Settings>[];
  /** Settings that cannot change once the cluster exists. */
  immutable?: readonly FieldOf<Settings>[];
  starter: StarterDefinition;

  /** For a new cluster whose file names none. Default: `upstream`. */
  defaultSource?: Source;
  /** Groups may have `role: bastion`. */
  makesBastions?: boolean;
  supportsMachinesOnly?: boolean;
  /** Has a secret stored in `keys.machines`, for `MachineKeys`. `diagnose` redacts the passwords of these purposes. */
  machineKeys?: { passwords: readonly string[] };
  /** It powers machines on without waiting for sshd, so a known host that does not answer may be booting. */
  leavesMachinesBooting?: boolean;

  /** Puts into the cache what new machines will need. It runs beside the build of a stock image, before there is a plan. */
  fillCache?(cache: string, signal: AbortSignal, onProgress: OnProgress | undefined): Promise<void>;
  open(context: OpenContext<Settings>): Promise<Provider<Status>>;
  /** For clusters that this machine cannot route to: a named port on 127.0.0.1 that leads into the cluster's network. */
  portForward?(name: string, context: Omit<OpenContext<Settings>, "ssh">): Promise<PortForward>;
  /** Why pods of one cluster cannot reach another's API, as the end of a sentence about `to` and the start of a hint. */
  whyNoRoute?(from: Peer<Settings>, to: Peer<Settings>): [string, string] | undefined;
}

/** The dotted path of any field in `T`. */
type FieldOf<T> = unknown extends T
  ? string
  : T extends readonly unknown[] | string | number | boolean | undefined
    ? never
    : { [K in keyof T & string]: K | `${K}.${FieldOf<T[K]>}` }[keyof T & string];

/** What `init` asks for, and writes. */
export interface StarterDefinition {
  /** By their names among `init`'s options. `serverImage` becomes the flag `--server-image`. */
  choices: Record<string, StarterChoice>;
  /** Flags of `init`, for its help. */
  example: string;
  check?(given: StarterChoices): { message: string; hint: string } | undefined;
  /** The provider's lines under `spec:`. */
  lines(given: StarterChoices): string[];
}

export interface StarterChoice {
  /** What the help calls the flag's value, and says about it. */
  value: string;
  help: string;
  /** Without one, it is only a flag. */
  question?: string;
  isRequired?: boolean;
  isPath?: boolean;
}

export type StarterChoices<Names extends string = never> = CommonChoices & { [Name in Names]?: string | undefined };

export interface OpenContext<Settings = unknown> {
  cluster: Cluster;
  clusterId: string;
  /** `spec.NAME`, completed. */
  settings: Settings;
  folders: Folders;
  ssh: SshPool;
}

/** Makes machines exist, and nothing more. One instance serves one run. */
export interface Provider<Status = unknown> {
  plan(request: ProviderRequest<Status>): Promise<MachinePlan<Status>>;
  /** Deletes all that the provider created. Absent if the machines are the user's, which are reset instead. */
  destroy?(request: ProviderRequest<Status> & { deleteVolumes?: boolean }): Promise<Teardown>;
  /** For machines that stay off when they are told to reboot. Does nothing while the machine runs. */
  powerOn?(name: string): Promise<void>;
  /** The API's address for people, if the provider has one of its own. */
  endpoint?(): Promise<string>;
  close?(): Promise<void>;
}

export interface ProviderRequest<Status = unknown> extends Pick<ClusterFile, "locate"> {
  record: ClusterRecord;
  /** What its last plan stored. */
  status: Status | undefined;
  keys: ClusterKeys;
  /** No host is going to be touched, so none may be removed. */
  machinesOnly: boolean;
}

export interface Teardown {
  steps: MachineStep[];
  /** Default: a line for each host. */
  changes?: Change[];
  warnings?: Problem[];
  /** If the steps save the local volumes before the disks go: where each will be on this machine. */
  saved?: LocalVolume[];
}

/** Forwards each connection to the first of `servers` that answers. It outlives this process. */
export interface PortForward {
  port(): Promise<number | undefined>;
  /** Without a `port`, a free one is chosen, and then kept. */
  publish(servers: { host: string; port: number }[], port: number | undefined): Promise<void>;
  isCurrent(servers: { host: string; port: number }[], port: number | undefined): Promise<boolean>;
  withdraw(): Promise<void>;
}

export interface Peer<Settings = unknown> {
  name: string;
  /** Undefined if the cluster is another provider's. */
  settings: Settings | undefined;
}
