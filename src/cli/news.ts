import type { Event } from "../reconcile/types.ts";

/** How long a machine that was just started may refuse connections before that is worth a line. */
const BOOT = 5000;

/** Tells which of a command's events a person needs: not those that repeat, nor a short wait for sshd to start. */
export function newsFilter(isVerbose: boolean): (event: Event) => boolean {
  const said = new Set<string>();
  const refusingSince = new Map<string, number>();
  const isFirst = (key: string): boolean => !said.has(key) && !!said.add(key);
  return (event) => {
    // Each pass of a run has the warnings of the last.
    if (event.type === "warning") return isFirst(JSON.stringify(event.problem));
    if (event.type !== "host-waiting") return true;
    const since = refusingSince.get(event.host) ?? performance.now();
    refusingSince.set(event.host, since);
    const isBooting = event.reason.includes("Connection refused") && performance.now() - since < BOOT;
    return (isVerbose || !isBooting) && isFirst(event.host);
  };
}
