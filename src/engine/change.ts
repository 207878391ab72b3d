/** One line of a plan, for a person. */
export interface Change {
  action: "add" | "change" | "remove";
  /** A node's name, or "cluster". */
  subject: string;
  reasons: string[];
  /** For files that change: lines that go start with -, and lines that come with +. */
  diffs?: { path: string; lines: string[] }[] | undefined;
  /** What the change disturbs, such as "restarts containerd". */
  effect?: string | undefined;
}
