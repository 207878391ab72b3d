import type { Problem } from "../../errors.ts";
import { releaseIn } from "../../image/format.ts";
import { containerdOf } from "../../kube/objects.ts";
import type { ClusterInput } from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { ClusterFile } from "../../spec/file.ts";
import { compareVersions, minorOf, plainVersion } from "../../spec/versions.ts";
import type { ApiFacts } from "../observe/world.ts";
import { nodeStepId } from "../steps/names.ts";
import { coreDnsTags } from "../system-objects/coredns-tags.ts";
import { howToChoose, placeOfVersion } from "./upgrade.ts";

// A cluster may run a newer containerd or CoreDNS than its image has, above all an adopted one.

export interface PlannedChange {
  file: ClusterFile;
  input: ClusterInput;
  /** Undefined during a restore, which is how an upgrade is rolled back. */
  api: ApiFacts | undefined;
  /** The nodes' own steps. */
  steps: readonly { id: string }[];
  /** The digest of the settings that CoreDNS is to have. */
  coredns: string | undefined;
}

/** Refuses to put an older one in its place, unless the file names that version. */
export function guardDowngrades({ file, input, api, steps, coredns }: PlannedChange): Problem[] {
  if (!api) return [];
  const updatesCoreDns = coredns !== undefined && coredns !== api.systemObjects.coredns;
  return [...guardContainerd(file, input, api, steps), ...(updatesCoreDns ? guardCoreDns(file, input, api) : [])];
}

export function replacesContainerd(node: { name: string }, steps: PlannedChange["steps"]): boolean {
  const ids = (["copy", "install"] as const).map((verb) => nodeStepId(node, `${verb}/containerd`));
  return steps.some(({ id }) => ids.includes(id));
}

function guardContainerd(
  file: ClusterFile,
  { variant }: ClusterInput,
  { nodes }: ApiFacts,
  steps: PlannedChange["steps"],
): Problem[] {
  const wanted = releaseIn(variant, "containerd") ?? "";
  const newer = nodes.flatMap((node) => {
    const [{ metadata, status }, running] = [node, containerdOf(node)];
    if (!running || compareVersions(wanted, running) >= 0 || !replacesContainerd(metadata, steps)) return [];
    // A node that was off during a restore is rolled back later, and whole.
    if (compareVersions(variant.kubernetes, status.nodeInfo?.kubeletVersion ?? "") < 0) return [];
    // containerd promises compatibility between the patches of one minor version, and none with an earlier minor.
    if (file.cluster.spec.versions?.containerd && minorOf(wanted) === minorOf(running)) return [];
    return { name: metadata.name, running: plainVersion(running) };
  });
  const newest = newer
    .map(({ running }) => running)
    .sort(compareVersions)
    .at(-1);
  if (!newest) return [];
  const names = formatList(newer.map(({ name, running }) => `${name} (${running})`));
  return [
    {
      message: `the image's containerd ${wanted} would replace a newer one on ${names}`,
      hint: `${howToChoose(file, "containerd", newest)}, or a later release.`,
      at: placeOfVersion(file),
    },
  ];
}

function guardCoreDns(file: ClusterFile, input: ClusterInput, api: ApiFacts): Problem[] {
  const { running, wanted } = coreDnsTags(input, api);
  const isChosen = file.cluster.spec.versions?.coredns ?? dig(file.cluster.kubeadm, "cluster", "dns", "imageTag");
  if (!running || !wanted || isChosen || compareVersions(wanted, running) >= 0) return [];
  return [
    {
      message: `the image's CoreDNS ${plainVersion(wanted)} would replace the newer ${plainVersion(running)}`,
      hint: `${howToChoose(file, "coredns", running)}. Or, if the nodes can pull it, keep it with \`dns: {imageTag: ${running}}\` in a ClusterConfiguration.`,
      at: placeOfVersion(file),
    },
  ];
}
