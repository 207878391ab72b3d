// Holds the lock on prod, and counts in a document until it is stopped. Prints each number once the store has it.
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../dist/reconcile/store.js";

const store = openStore({});
await store.lock("prod", "counting");
for (let n = 1; ; n++) {
  await store.write("prod", "count.json", `${n}`);
  writeSync(2, `wrote ${n}\n`);
  if (n > 20) await sleep(50);
}
