// Loaded into the CLI with --require: writes its peak resident memory, in kB, when it exits.
process.on("exit", () => {
  require("node:fs").writeFileSync(process.env.PEAK_MEMORY_FILE, String(process.resourceUsage().maxRSS));
});
