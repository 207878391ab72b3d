import type { Cluster } from "../spec/cluster.ts";
import type { Opening } from "./firewall/openings.ts";
import type { NodeFile, NodeIdentity, NodeInput } from "./input.ts";

// What a row of the table in components/index.ts says. Planning, preflight, rollback, status and reset all read it.

/** All that decides which components a node runs. It is known before the host has been seen. */
export interface Placement extends Pick<NodeInput, "cluster" | "enrolledIn">, Partial<Pick<NodeInput, "status">> {
  node: Pick<NodeIdentity, "role">;
}

export interface Port {
  number: number;
  /** Default: TCP. */
  protocol?: "udp";
  /** The field of the cluster file that moves it. */
  setting?: string;
  /** For a port that can be opened after the node has joined: the file that it has from then on. Default: the unit's. */
  openedBy?: string;
}

export interface NodeComponent<Name extends string = string> {
  /** Hosts store it, and step ids contain it, so it never changes. */
  name: Name;
  /** Its name in a sentence. */
  label: string;
  /**
   * What a restart does to the node. `disruptive`: something is interrupted, so nodes are updated one at a time, with a
   * rollback. `verify`: nothing is, but the node is verified again. `none`: neither.
   */
  impact: "disruptive" | "verify" | "none";
  runsOn(placement: Placement): boolean;
  /** Each file names what restarts when it changes. */
  files?(input: NodeInput): NodeFile[];
  /** Only nodes that run it get these layers of the image, and it restarts when their files change. */
  layers?: readonly string[];
  /** Preflight requires these to be free. */
  ports?(placement: Placement): Port[];
  /** What a host's firewall must let in. Its rules and the probes between hosts follow from this. */
  firewall?(placement: Placement): Opening[];
}

/** A component that systemd runs. */
export interface NodeService<Name extends string = string> extends NodeComponent<Name> {
  unit: `garboard-${Name}` | Name;
  /** The title of the step that starts it. */
  title: string;
  /**
   * When a joining node starts it. `host`: before container images are imported. `kubernetes`: where the runbooks in
   * cluster/plan/node/ name it. `network`: as soon as the node has joined. `optional`: last; a node is Ready without it.
   */
  stage: "host" | "kubernetes" | "network" | "optional";
  /** The field of the cluster file that turns it on. */
  setting?: string;
  definition(input: NodeInput): UnitDefinition;
  /** Files and folders where it reads whatever the user puts there, so that it restarts when those change. */
  reads?(input: NodeInput): string[];
  /** Files that its program writes by itself, and that a reset must take away. */
  writes?: readonly string[];
  /** It has started only once this answers. */
  probe?(cluster: Cluster, node: NodeIdentity): Probe;
}

export interface UnitDefinition {
  description: string;
  after: string[];
  /** The lines of the [Service] section. */
  service: (string | false)[];
}

/** A TCP connection, made from the node itself. */
export interface Probe {
  title: string;
  address: string;
  port: number;
  /** For an address that another node may answer at: a file that shows that the service runs here too. */
  pidFile?: string;
  failure: string;
  hint?: string;
}

export function everywhere(): boolean {
  return true;
}

export function unitPath({ unit }: Pick<NodeService, "unit">): string {
  return `/etc/systemd/system/${unit}.service`;
}
