import { defineConfig } from "vitest/config";

const onRealHosts = (name, minutes) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.js`],
    globalSetup: "test/support/setup.js",
    // One scenario at a time: each keeps a small machine busy.
    fileParallelism: false,
    testTimeout: minutes * 60_000,
    hookTimeout: minutes * 60_000,
    expect: { poll: { timeout: 120_000, interval: 1000 } },
  },
});

export default defineConfig({
  test: {
    allowOnly: false,
    projects: [
      { test: { name: "unit", include: ["test/unit/**/*.test.js"], testTimeout: 30_000 } },
      onRealHosts("lab", 8),
      onRealHosts("soak", 60),
    ],
  },
});
