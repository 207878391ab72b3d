import { isDeepStrictEqual } from "node:util";
import type { Installation, InstalledFile } from "../../../host/facts.ts";
import { CONFIG, type NodeFile, type RestartTarget } from "../../../node/input.ts";
import { KUBEADM_DOCUMENTS, KUBELET_DOCUMENTS, meaning } from "../../../node/installed.ts";
import { dig } from "../../../os/data.ts";
import { sha256 } from "../../../os/files.ts";
import { memoize } from "../../../os/memoize.ts";
import type { FileChanges } from "../../steps/install.ts";
import { diffText, diffYaml } from "./diff.ts";
import type { Difference } from "./difference.ts";

const DESCRIPTIONS: Record<string, string> = {
  [KUBEADM_DOCUMENTS]: "control-plane settings",
  [KUBELET_DOCUMENTS]: "kubelet settings",
  [`${CONFIG}/registration.env`]: "the taints it registers with",
  [`${CONFIG}/control-planes`]: "its list of control planes",
  [`${CONFIG}/ca.crt`]: "the CAs that it trusts",
};

/** Hosts send no larger text either. */
const LARGEST_SHOWN = 64 * 1024;

// Thousands of hosts may share one large file.
const digestOf = memoize((content: string | Buffer) => sha256(content));
const textOf = memoize((content: string | Buffer) => content.toString());

/** The user has chosen the modes of `usersPaths`. Any other file that was made stricter on the host stays so. */
export function compareFiles(
  wanted: readonly NodeFile[],
  installed: readonly InstalledFile[],
  texts: Installation["texts"] = {},
  usersPaths: ReadonlySet<string> = new Set(),
): FileChanges & { differences: Difference[] } {
  const found = new Map(installed.map((file) => [file.path, file]));
  const files = wanted.map((file) =>
    usersPaths.has(file.path) ? file : { ...file, mode: file.mode & ((found.get(file.path)?.mode ?? 0o777) | 0o500) },
  );
  const changed = files.flatMap((file) => {
    const difference = compareFile(file, found.get(file.path), texts);
    return difference ? [{ file, difference }] : [];
  });
  const paths = new Set(wanted.map(({ path }) => path));
  const removed = installed.filter(({ path }) => !paths.has(path));
  return {
    list: files.map(({ path, restarts, content, mode }) => ({
      path,
      restarts,
      installed: digestOf(content),
      installedMode: mode,
    })),
    written: changed.map(({ file }) => file),
    removed: removed.map(({ path }) => path),
    differences: [
      ...changed.map(({ difference }) => difference),
      ...removed.map(({ path, restarts }) => ({ reason: `remove ${path}`, restarts: restarts as RestartTarget[] })),
    ],
  };
}

function compareFile(
  file: NodeFile,
  found: InstalledFile | undefined,
  texts: Installation["texts"],
): Difference | undefined {
  const { path, mode, restarts } = file;
  if (!found) return { reason: `add ${path}`, restarts };
  const digest = digestOf(file.content);
  const isForKubeadm = path === KUBEADM_DOCUMENTS || path === KUBELET_DOCUMENTS;
  const update = { reason: `update ${DESCRIPTIONS[path] ?? path}`, isRoutine: isForKubeadm, restarts };
  if (found.digest === digest) {
    // What reads it may not have restarted since.
    if (found.installed !== digest)
      return { ...update, reason: `${path} has its new content already`, isUnmarked: true };
    return found.mode === mode ? undefined : { reason: `set the mode of ${path} to ${mode.toString(8)}` };
  }

  const [before, after] = [found.digest === undefined ? "" : texts[path], textOf(file.content)];
  const show = (old: string): string[] =>
    isForKubeadm ? diffYaml(old, after) : after.length < LARGEST_SHOWN ? diffText(old, after, file) : [];
  const reverted = { reason: `${path} was ${found.digest ? "edited" : "deleted"} on the host`, restarts };
  return {
    ...(found.installed === digest ? reverted : update),
    text: before === undefined ? undefined : { path, lines: show(before) },
    takes: path === KUBEADM_DOCUMENTS && changesEtcd(before ?? "", after) ? "etcd-restart" : undefined,
  };
}

function changesEtcd(before: string, after: string): boolean {
  const [old, next] = [before, after].map((yaml) => dig(meaning(yaml), 1));
  const fields = ["etcd", "imageRepository", "featureGates", "kubernetesVersion"];
  return fields.some((field) => !isDeepStrictEqual(dig(old, field), dig(next, field)));
}

/** What the node made from its files: live kernel settings, and kubeadm's output, which is compared by meaning. */
export function compareRendered(installation: Installation | undefined): Difference[] {
  const { drift = [], edits = [] } = installation ?? {};
  return [
    ...drift.map((reason): Difference => ({ reason, restarts: ["system"] })),
    ...edits
      .filter(({ before, after }) => after === undefined || !isDeepStrictEqual(meaning(before), meaning(after)))
      .map(
        ({ path, before, after }): Difference => ({
          reason: `${path} was ${after === undefined ? "deleted" : "edited"} on the host`,
          restarts: [path.startsWith("/var/lib/kubelet/") ? "kubelet" : "control-plane"],
          text: { path, lines: diffYaml(after ?? "", before) },
          // Without its manifest, etcd is down already.
          takes: path.endsWith("/etcd.yaml") && after !== undefined ? "etcd-restart" : undefined,
        }),
      ),
  ];
}
