import type { ServiceName } from "../../../node/components/index.ts";
import type { RestartTarget } from "../../../node/input.ts";
import type { NodeLayer } from "../../../node/layers.ts";
import type { Seed } from "../../../node/registry.ts";
import type { FileChanges } from "../../steps/install.ts";

/** One way in which a host is not as it should be, and what putting it right takes. */
export interface Difference {
  /** For the plan. Without one, another difference explains it. */
  readonly reason?: string | undefined;
  /** Every upgrade has this reason, so an upgrade's plan leaves it out. */
  readonly isRoutine?: boolean;
  readonly text?: { path: string; lines: string[] } | undefined;
  /** What must start, restart or stop. */
  readonly restarts?: readonly RestartTarget[];
  /** No script will mark those restarts on the host, so a step must, or an interruption would lose them. */
  readonly isUnmarked?: boolean;
  /** A service that is not running, so that starting it interrupts nothing. */
  readonly stopped?: ServiceName;
  /** The certificates and kubeconfigs to issue afresh. */
  readonly certificates?: readonly string[];
  readonly takes?: Measure | undefined;
}

/**
 * Work that no restart target names. `drain` is for a change that pods get only when they start, and `drain-to-others`
 * for one that they are better away from, if there is another node.
 */
type Measure = "drain" | "drain-to-others" | "etcd-restart" | "daemon-reload" | "kubelet-kubeconfig";

export interface LayerChanges {
  readonly copied: readonly NodeLayer[];
  /** The names of all the node's layers of OS packages, which are installed together. */
  readonly packages: readonly string[];
  /** The images that its registry lacks. */
  readonly seeds: readonly Seed[];
  /** What it holds of a recipe and no longer should: layers by name, and images in its registry by digest. */
  readonly surplus: readonly string[];
}

/** A host's differences, and their sums. */
export interface NodeDiff {
  readonly files: FileChanges;
  readonly layers: LayerChanges;
  readonly differences: readonly Difference[];
  readonly restarts: ReadonlySet<RestartTarget>;
  readonly unmarked: ReadonlySet<RestartTarget>;
  readonly stopped: ReadonlySet<RestartTarget>;
  readonly certificates: ReadonlySet<string>;
  readonly takes: ReadonlySet<Measure>;
}

export function sumUp({ files, layers, differences }: Pick<NodeDiff, "files" | "layers" | "differences">): NodeDiff {
  return {
    files,
    layers,
    differences,
    restarts: restartsOf(differences),
    unmarked: new Set(differences.flatMap(({ isUnmarked, restarts = [] }) => (isUnmarked ? restarts : []))),
    stopped: new Set(differences.flatMap(({ stopped }) => stopped ?? [])),
    certificates: new Set(differences.flatMap(({ certificates = [] }) => certificates)),
    takes: new Set(differences.flatMap(({ takes }) => takes ?? [])),
  };
}

/** These have no step of their own: another's restart carries them out. */
const CARRIED_OUT_BY: Partial<Record<RestartTarget, RestartTarget>> = {
  checkpoints: "kubelet",
  etcd: "control-plane",
  components: "control-plane",
};

export function restartsOf(differences: readonly Difference[]): Set<RestartTarget> {
  const named = differences.flatMap(({ restarts = [] }) => restarts);
  return new Set([...named, ...named.flatMap((target) => CARRIED_OUT_BY[target] ?? [])]);
}

export function differenceIf(condition: boolean, difference: Difference): Difference[] {
  return condition ? [difference] : [];
}
