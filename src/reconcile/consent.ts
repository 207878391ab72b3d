import type { Change } from "../engine/change.ts";
import type { Pass } from "./passes.ts";

/** What the user has agreed to. They are asked once, and again only about changes that no earlier plan showed. */
export class Consent {
  /** Every change agreed to so far. */
  readonly changes: Change[] = [];
  /** How far the plans shown so far reach beyond their own steps. A removal always has to be shown by name. */
  private reach: "own steps" | "next pass" | "rest of the run" = "own steps";
  private readonly ask: () => Promise<void>;

  /** `ask` throws if the user declines. */
  constructor(ask: () => Promise<void>) {
    this.ask = ask;
  }

  uncovered({ changes }: Pass): Change[] {
    return changes.filter((change) => !this.covers(change));
  }

  async obtain(pass: Pass): Promise<void> {
    const fresh = this.uncovered(pass);
    if (fresh.length > 0) await this.ask();
    this.changes.push(...fresh);
    if (this.reach !== "rest of the run") this.reach = pass.hasNextPass ? "next pass" : "own steps";
  }

  /** What is left is the rest of a rolling replacement, or slower machines, and the first plan showed those. */
  extendToRollout(): void {
    this.reach = "rest of the run";
  }

  private covers({ action, subject, reasons }: Change): boolean {
    const earlier = this.changes.filter((change) => change.subject === subject);
    if (action === "remove") return earlier.some((change) => change.action === "remove");
    if (this.reach !== "own steps") return true;
    // Having agreed to a new machine, the user is not asked again about its joining.
    if (action === "add" && this.changes.length > 0) return true;
    return earlier.some((change) => reasons.every((reason) => change.reasons.includes(reason)));
  }
}
