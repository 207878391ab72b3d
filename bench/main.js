// Times garboard beside plain kubeadm and skopeo, in turn.
// Usage: npm run bench [-- [ROUNDS] [NAME...]], with the names in `parts` below.
import { join } from "node:path";
import { withScratch } from "../dist/os/files.js";
import { DEFAULT_BASE } from "../dist/providers/local/base.js";
import { HOME, KUBERNETES, PREVIOUS_KUBERNETES, prepare } from "../test/support/setup.js";
import { benchBalancer } from "./balancer.js";
import { benchCreate, benchLink } from "./create.js";
import { benchFederation } from "./federation.js";
import { benchEtcdLoss, benchGaps } from "./gaps.js";
import { benchHosts } from "./hosts.js";
import { benchImage } from "./image.js";
import { benchOpenstack } from "./openstack.js";
import { gzipPayload, makePayload } from "./payload.js";
import { benchPlan } from "./plan.js";
import { benchPlanning } from "./planning.js";
import { benchPolicy } from "./policy.js";
import { benchRehearsal } from "./rehearsal.js";
import { benchRestarts } from "./restarts.js";
import { benchStartup } from "./startup.js";
import { benchUpgrade } from "./upgrade.js";

// NODE_EXTRA_CA_CERTS, for one, takes longer to load than node needs to start.
for (const name of Object.keys(process.env)) if (name.startsWith("NODE_")) delete process.env[name];

const words = process.argv.slice(2);
const rounds = Number(words.find(Number) ?? 3);
const chosen = words.filter((word) => !Number(word));

if (!["startup", "federation", "policy"].includes(chosen.join()))
  await prepare([KUBERNETES, PREVIOUS_KUBERNETES], [DEFAULT_BASE]);
await withScratch(HOME, async (folder) => {
  const payload = (part, version) => makePayload(join(folder, `${part}-${version}`), version);
  const parts = {
    create: async () => benchCreate(rounds, await payload("create", KUBERNETES)),
    link: async () => benchLink(rounds, await gzipPayload(await payload("link", KUBERNETES))),
    plan: () => benchPlan(rounds),
    hosts: () => benchHosts(rounds),
    planning: () => benchPlanning(rounds, join(folder, "planning")),
    upgrade: async () =>
      benchUpgrade(rounds, await payload("upgrade", PREVIOUS_KUBERNETES), await payload("upgrade", KUBERNETES)),
    gaps: () => benchGaps(),
    restarts: () => benchRestarts(rounds),
    "etcd-loss": () => benchEtcdLoss(),
    image: () => benchImage(rounds, join(folder, "image")),
    openstack: () => benchOpenstack(rounds),
    policy: () => benchPolicy(rounds, join(folder, "policy")),
    balancer: () => benchBalancer(rounds),
    rehearsal: () => benchRehearsal(rounds),
    startup: () => benchStartup(rounds),
    federation: () => benchFederation(rounds, join(folder, "federation")),
  };
  const unknown = chosen.find((name) => !Object.hasOwn(parts, name));
  if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from ${Object.keys(parts).join(", ")}.`);
  for (const name of chosen.length > 0 ? chosen : Object.keys(parts)) await parts[name]();
});
