import type { KubeClient } from "../../kube/client.ts";
import type { Log } from "../../kube/loop.ts";
import type { Settings } from "../settings.ts";
import type { Copy } from "./copy.ts";
import type { Term } from "./election.ts";
import type { Site } from "./site.ts";

/** Writes since the process began, for its metrics. */
export interface Counts {
  applied: number;
  pruned: number;
  failed: number;
  copied: number;
  dns: number;
}

/** What the active controller's workers share. */
export interface Duty {
  term: Term;
  settings: Settings;
  home: Site;
  /** For the controller's own cluster, with time for large objects. */
  api: KubeClient;
  sites: Site[];
  members: Site[];
  copy: Copy;
  counts: Counts;
  log: Log;
}
