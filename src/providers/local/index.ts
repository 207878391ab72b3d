import { nthAddress, parseRange } from "../../spec/addresses.ts";
import { POOL, spansOverlap } from "../../spec/pool.ts";
import type { ProviderDefinition } from "../provider.ts";
import { DEFAULT_SUBNET, FIRST_MACHINE, type LocalSettings, localSettings } from "./schema.ts";

/** Machines made of namespaces on this one. */
export const local = {
  name: "local",
  machines: "created",
  schemas: { spec: localSettings },
  isInEveryFile: true,
  check(file) {
    const subnet = parseRange(file.text("local", "subnet") ?? "");
    if (subnet && (subnet.bits !== 32 || Number(subnet.last - subnet.first) - FIRST_MACHINE < file.total())) {
      file.report(["local", "subnet"], "the machines do not fit in this range", "use a larger IPv4 range.");
    }
    const gateway = nthAddress((subnet && file.text("local", "subnet")) ?? DEFAULT_SUBNET, 1);
    for (const entry of file.items(...POOL).filter((path) => spansOverlap(file.text(...path) ?? "", gateway)))
      file.report(entry, `${gateway} is the machines' gateway`, "leave it out of the pool.");
  },
  subnets: (file) => [[["local", "subnet"], file.text("local", "subnet") ?? DEFAULT_SUBNET]],
  immutable: ["subnet"],
  starter: {
    choices: {},
    example: "--provider local --workers 2",
    lines: () => [
      "  provider: local  # machines made of namespaces on this one; needs root",
      "  local:",
      "    outbound: false  # true lets the nodes pull public images",
    ],
  },
  defaultSource: "packages",
  leavesMachinesBooting: true,
  async fillCache(cache, signal, onProgress) {
    // Without root, `open` refuses.
    if (process.getuid?.() !== 0) return;
    const { ensureDefaultBase } = await import("./base.ts");
    await ensureDefaultBase(cache, signal, onProgress);
  },
  async open(context) {
    return new (await import("./provider.ts")).LocalProvider(context);
  },
  async portForward(name, { clusterId, folders, settings }) {
    const [{ PublishedApi }, { networkOf }] = await Promise.all([import("./published-api.ts"), import("./network.ts")]);
    return new PublishedApi(networkOf(clusterId, folders, settings.subnet), name);
  },
  whyNoRoute({ name, settings: from }, { settings: to }) {
    if (to && (!to.network || to.network !== from?.network)) {
      return [`is a local cluster that ${name} has no route to`, "give both the same `local.network`"];
    }
    if (!from || to || from.outbound) return undefined;
    return [`is outside the network of ${name}`, `give ${name} \`local.outbound: true\``];
  },
} as const satisfies ProviderDefinition<LocalSettings>;
