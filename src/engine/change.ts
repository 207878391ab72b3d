/** One line of a plan, for a person. */
export interface Change {
  action: "add" | "change" | "remove";
  /** A node's name, or "cluster". */
  subject: string;
  reasons: string[];
  /** What the change disturbs, such as "restarts containerd". */
  effect?: string | undefined;
}
