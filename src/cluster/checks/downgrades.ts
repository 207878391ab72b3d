import type { Problem } from "../../errors.ts";
import { type ClusterInput, clusterConfiguration } from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import { formatList } from "../../os/format.ts";
import type { ClusterFile } from "../../spec/file.ts";
import { compareVersions, minorOf, plainVersion } from "../../spec/versions.ts";
import type { ApiFacts } from "../observe/world.ts";
import { nodeStepId } from "../steps/names.ts";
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

function guardContainerd(
  file: ClusterFile,
  { variant }: ClusterInput,
  { nodes }: ApiFacts,
  steps: PlannedChange["steps"],
): Problem[] {
  const planned = new Set(steps.map(({ id }) => id));
  const wanted = variant.components.find(({ name }) => name === "containerd")?.version ?? "";
  const newer = nodes.flatMap(({ metadata, status: { nodeInfo } }) => {
    const [, running] = /^containerd:\/\/(.+)/.exec(nodeInfo?.containerRuntimeVersion ?? "") ?? [];
    const isReplaced = (["copy", "install"] as const).some((verb) =>
      planned.has(nodeStepId(metadata, `${verb}/containerd`)),
    );
    if (!running || !isReplaced || compareVersions(wanted, running) >= 0) return [];
    // A node that was off during a restore is rolled back later, and whole.
    if (compareVersions(variant.kubernetes, nodeInfo?.kubeletVersion ?? "") < 0) return [];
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
      message: `the image's containerd ${plainVersion(wanted)} would replace a newer one on ${names}`,
      hint: `${howToChoose(file, "containerd", newest)}, or a later release.`,
      at: placeOfVersion(file),
    },
  ];
}

function guardCoreDns(file: ClusterFile, input: ClusterInput, { dnsImage }: ApiFacts): Problem[] {
  const [, running] = /:(v?\d+\.\d+\.\d+[^:/@]*)(@|$)/.exec(dnsImage ?? "") ?? [];
  const wanted = dig(clusterConfiguration(input), "dns", "imageTag");
  const isChosen = file.cluster.spec.versions?.coredns ?? dig(file.cluster.kubeadm, "cluster", "dns", "imageTag");
  if (!running || typeof wanted !== "string" || isChosen || compareVersions(wanted, running) >= 0) return [];
  return [
    {
      message: `the image's CoreDNS ${plainVersion(wanted)} would replace the newer ${plainVersion(running)}`,
      hint: `${howToChoose(file, "coredns", running)}. Or, if the nodes can pull it, keep it with \`dns: {imageTag: ${running}}\` in a ClusterConfiguration.`,
      at: placeOfVersion(file),
    },
  ];
}
