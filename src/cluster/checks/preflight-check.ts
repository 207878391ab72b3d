import type { Facts } from "../../host/facts.ts";
import type { ClusterImage, Variant } from "../../image/image.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { PreflightCheck } from "../../spec/schema.ts";
import type { Status } from "../../spec/status.ts";
import type { ReachableNode } from "../observe/world.ts";

interface Finding {
  message: string;
  hint: string;
  /** Names the finding for `preflight.ignore`. */
  check?: PreflightCheck;
  warning?: true;
}

export interface Subject {
  cluster: Cluster;
  status: Status;
  image: Pick<ClusterImage, "variants">;
  node: ReachableNode;
  facts: Facts;
  /** Undefined if the image has none for the host's architecture. */
  variant: Variant | undefined;
  /** Whether the cluster exists already. */
  isRunning: boolean;
  /** Whose clock the host's was compared with. Default: "this machine's". */
  clockSource?: string;
}

export type Check = (subject: Subject) => Iterable<Finding>;
