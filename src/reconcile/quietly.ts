import { type Action, perform } from "../host/actions.ts";
import type { HostRecord } from "../state/state.ts";
import type { Session } from "./session.ts";

/** Runs a script that only reads, outside any plan. */
export function quietly(
  { pool, signal, secrets }: Pick<Session, "pool" | "signal" | "secrets">,
  { target }: Pick<HostRecord, "target">,
  action: Action,
): Promise<string> {
  return perform(
    pool.to(target),
    action,
    { signal, waiting() {}, progress() {}, log() {} },
    { secrets, verbose: false },
  );
}
