#!/usr/bin/env node
import { loadInitCommand, program } from "./program.ts";

async function main(): Promise<void> {
  if (process.argv.includes("init")) await loadInitCommand();
  await program.parseAsync();
}

// Not awaited, because the bundle is CommonJS. Node reports a rejection all the same.
void main();
