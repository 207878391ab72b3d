import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

// Vitest would leave one core to itself, which on two cores is half of them.
const maxWorkers = availableParallelism();

const unit = { name: "unit", include: ["test/unit/**/*.test.js"], maxWorkers, testTimeout: 30_000 };

const servers = {
  name: "servers",
  include: ["test/servers/**/*.test.js"],
  maxWorkers,
  testTimeout: 120_000,
  hookTimeout: 300_000,
};

const lab = {
  name: "lab",
  include: ["test/lab/**/*.test.js"],
  globalSetup: ["test/support/setup.js", "test/support/openstack/services.js"],
  sequence: { groupOrder: 1 },
  // One scenario at a time: each keeps a small machine busy.
  fileParallelism: false,
  testTimeout: 8 * 60_000,
  hookTimeout: 8 * 60_000,
  expect: { poll: { timeout: 120_000, interval: 1000 } },
};

const cloud = { ...lab, name: "cloud", include: ["test/cloud/**/*.test.js"], sequence: { groupOrder: 2 } };

const soak = {
  ...lab,
  name: "soak",
  include: ["test/soak/**/*.test.js"],
  globalSetup: [...lab.globalSetup, "test/support/soak-setup.js"],
  testTimeout: 60 * 60_000,
};

export default defineConfig({
  test: { allowOnly: false, projects: [unit, servers, lab, cloud, soak].map((test) => ({ test })) },
});
