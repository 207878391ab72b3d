/** Ends the output with each file's time and one plain line of counts, and fails a run in which any test was skipped. */
export default class Summary {
  onTestRunEnd(modules) {
    const times = modules.map((module) => [module.diagnostic().duration / 1000, module.relativeModuleId]);
    for (const [seconds, file] of times.sort(([a], [b]) => b - a))
      console.log(`${seconds.toFixed(0).padStart(5)} s  ${file}`);
    const states = modules.flatMap((module) => [...module.children.allTests()].map((test) => test.result().state));
    const count = (state) => states.filter((one) => one === state).length;
    const skipped = states.length - count("passed") - count("failed");
    if (skipped > 0) process.exitCode = 1;
    console.log(`${count("passed")} passed, ${count("failed")} failed${skipped > 0 ? `, ${skipped} skipped` : ""}`);
  }
}
