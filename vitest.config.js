import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

// Vitest would leave one core to itself, which on two cores is half of them.
const cores = availableParallelism();

// Groups run one after another, and within a group the projects start in the order of their names. No group ever has
// two clusters at once, since each keeps a small machine busy.
const group = (groupOrder, maxWorkers) => ({ sequence: { groupOrder }, maxWorkers });

const onHosts = {
  globalSetup: ["test/support/setup.js"],
  testTimeout: 8 * 60_000,
  hookTimeout: 8 * 60_000,
  expect: { poll: { timeout: 120_000, interval: 1000 } },
};
const inCloud = { ...onHosts, globalSetup: [...onHosts.globalSetup, "test/support/openstack/services.js"] };
const UPKEEP = "test/lab/upkeep.test.js";

const projects = [
  // This scenario mostly waits, so the model and the unit tests run beside it.
  { name: "lab-upkeep", include: [UPKEEP], ...onHosts, ...group(1, cores) },
  { name: "model", include: ["test/model/*.test.js"], testTimeout: 90_000, ...group(1, cores) },
  // These replace no module, so a worker loads the source once for all its files.
  { name: "unit", include: ["test/unit/**/*.test.js"], isolate: false, testTimeout: 90_000, ...group(1, cores) },
  { name: "hosts", include: ["test/hosts/**/*.test.js"], ...onHosts, ...group(2, cores + 1) },
  {
    name: "servers",
    include: ["test/servers/**/*.test.js"],
    testTimeout: 180_000,
    hookTimeout: 300_000,
    ...group(2, cores + 1),
  },
  { name: "lab", include: ["test/lab/**/*.test.js"], exclude: [UPKEEP], ...onHosts, ...group(3, 1) },
  { name: "cloud", include: ["test/cloud/**/*.test.js"], ...inCloud, ...group(4, 1) },
  {
    name: "soak",
    include: ["test/soak/**/*.test.js"],
    ...inCloud,
    globalSetup: [...inCloud.globalSetup, "test/support/soak-setup.js"],
    testTimeout: 60 * 60_000,
    ...group(5, 1),
  },
];

export default defineConfig({ test: { allowOnly: false, projects: projects.map((test) => ({ test })) } });
