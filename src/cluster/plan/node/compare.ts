import { refuse } from "../../../errors.ts";
import type { Facts } from "../../../host/facts.ts";
import { registry } from "../../../node/components/registry.ts";
import { backupKeysFile } from "../../../node/components/snapshots.ts";
import { makeNodeConfig } from "../../../node/config.ts";
import type { NodeInput } from "../../../node/input.ts";
import { keyFiles } from "../../../node/key-files.ts";
import { withOverrides } from "../../../node/overrides.ts";
import type { Seed } from "../../../node/registry.ts";
import { ROTATION_FILES, trustFiles } from "../../../node/trust.ts";
import { holdsKeys } from "../../../spec/roles.ts";
import type { SeenHost } from "../../observe/world.ts";
import type { CredentialPolicy } from "./certificates.ts";
import { compareCertificateNames, compareCredentials } from "./compare-credentials.ts";
import { compareFiles, compareRendered } from "./compare-files.ts";
import { compareLayers } from "./compare-layers.ts";
import { compareServices } from "./compare-services.ts";
import { compareSettings, harmfulChanges } from "./compare-settings.ts";
import type { NodeContext } from "./context.ts";
import { differenceIf, type NodeDiff, sumUp } from "./difference.ts";

/** How a host differs from its config. Throws if the change would harm it. `seeds` are the images of the cluster's registry. */
export function compareNode(given: NodeInput, facts: Facts, seeds: readonly Seed[], now: number): NodeDiff {
  const [input, config] = [withOverrides(given), makeNodeConfig(given)];
  const { installation } = facts;
  const usersPaths = new Set(input.settings.files.map(({ path }) => path));
  const files = compareFiles(config.files, installation?.files ?? [], installation?.texts, usersPaths);
  const layers = compareLayers(config.layers, registry.runsOn(input) ? seeds : [], installation);
  const content = [...files.differences, ...layers.differences];
  const differences = [
    ...content,
    ...compareServices(files.list, facts, content),
    ...compareRendered(installation),
    ...compareCredentials({ ...input, now }, input.node, installation),
    ...compareCertificateNames(input, installation),
  ];
  const diff = sumUp({ files, layers, differences });
  if (!installation?.markers.includes("done/joined")) return diff;

  refuse(harmfulChanges(input, config, installation, files));
  return sumUp({
    ...diff,
    differences: [...differences, ...compareSettings(input, config, { ...facts, installation }, diff)],
  });
}

/** Only what depends on keys and certificates, for which neither the cluster file nor the image is needed. */
export function compareTrust(policy: CredentialPolicy, host: Pick<SeenHost, "name" | "role" | "facts">): NodeDiff {
  const { installation } = host.facts;
  const installed = installation?.files ?? [];
  const backupKeys = backupKeysFile(policy.keys);
  const wanted = [
    ...trustFiles(policy.cluster, policy.keys, host.role),
    ...(installed.some(({ path }) => path === backupKeys.path) ? [backupKeys] : []),
    ...(holdsKeys(host) ? keyFiles(policy.keys) : []),
  ];
  const paths = new Set([...ROTATION_FILES, ...wanted.map(({ path }) => path)]);
  const trust = compareFiles(
    wanted,
    installed.filter(({ path }) => paths.has(path)),
    installation?.texts,
  );
  const list = [...installed.filter(({ path }) => !paths.has(path)), ...trust.list];
  const differences = [
    ...trust.differences,
    ...compareServices(list, host.facts, trust.differences),
    ...compareCredentials(policy, host, installation),
    ...differenceIf(policy.renewsTokens?.has(host.name) ?? false, {
      reason: "renew its pods' tokens",
      restarts: ["kubelet"],
      isUnmarked: true,
    }),
  ];
  return sumUp({ files: { ...trust, list }, layers: compareLayers([], [], undefined), differences });
}

/** An adopted node gets one reason, where a list of every file would say less. */
export function asTakeOver(diff: NodeDiff): NodeDiff {
  const differences = [
    { reason: "take it over: it gets garboard's binaries, files and certificates in place of its own" },
    ...diff.differences.map((difference) => ({ ...difference, reason: undefined })),
    ...differenceIf(diff.restarts.has("control-plane"), { takes: "etcd-restart" }),
  ];
  return sumUp({ ...diff, differences });
}

/** A kubelet registers its Node only when it starts. */
export function withRegistration(diff: NodeDiff, { record, live }: NodeContext): NodeDiff {
  if (!record.restore && live !== null) return diff;
  const reason = record.restore ? "connect it to the restored cluster" : "its Node object is missing";
  return sumUp({ ...diff, differences: [...diff.differences, { reason, restarts: ["kubelet", "watcher"] }] });
}
