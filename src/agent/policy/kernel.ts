import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { ifExists } from "../../os/files.ts";
import { attempt } from "../../os/process.ts";
import { program } from "../host.ts";
import { nft } from "../nft.ts";
import { POLICY_FOLDER } from "./attachments.ts";
import { difference, POLICY_TABLE, type Ruleset, replacement } from "./tables.ts";

// Keeps the kernel's tables equal to a ruleset. Each change is one transaction.

/** For an agent that starts while the API is down. It goes with a reboot, as the pods do. */
const SAVED = `${POLICY_FOLDER}/rules.nft`;
/** Listing every element to find an edit would cost more than writing them all again. */
const REPLACE_EVERY = 600_000;

/** What this process last wrote, and when it last wrote all of it. */
let written: { ruleset: Ruleset | undefined; replacedAt: number } | undefined;

export async function writeRules(ruleset: Ruleset | undefined): Promise<void> {
  const last = written;
  if (last && !last.ruleset && !ruleset) return;
  // After a failure, the next pass writes everything.
  written = undefined;
  if (ruleset && last?.ruleset && performance.now() - last.replacedAt < REPLACE_EVERY) {
    const commands = difference(last.ruleset, ruleset);
    // Listing a chain of a large table is slower than changing it, so the change goes first.
    const [outcome] = await Promise.allSettled(commands === "" ? [] : [nft(commands)]);
    if (await isHooked()) {
      if (outcome?.status === "rejected") throw outcome.reason;
      if (outcome) await save(replacement(ruleset));
      written = { ...last, ruleset };
      return;
    }
  }
  const commands = replacement(ruleset);
  await nft(commands);
  await (ruleset ? save(commands) : rm(SAVED, { force: true }));
  written = { ruleset, replacedAt: performance.now() };
}

/** While the cluster's objects are unknown, the last rules are the best there is. */
export async function restoreRules(): Promise<void> {
  const commands = await ifExists(readFile(SAVED, "utf8"));
  if (commands && !(await isHooked())) await nft(commands);
}

/** False once either table has been deleted or flushed. */
async function isHooked(): Promise<boolean> {
  const has = async (family: string, rule: string): Promise<boolean> =>
    (await attempt([program("nft"), "-t", "list", "chain", family, POLICY_TABLE, "forward"])).stdout.includes(rule);
  return (await Promise.all([has("inet", "goto pods"), has("bridge", "drop")])).every(Boolean);
}

async function save(commands: string): Promise<void> {
  await writeFile(`${SAVED}.new`, commands);
  await rename(`${SAVED}.new`, SAVED);
}
