import type { Problem } from "../../errors.ts";
import type { Variant } from "../../image/image.ts";
import type { NodeObject } from "../../kube/objects.ts";
import { type ClusterInput, clusterConfiguration } from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import type { ClusterFile } from "../../spec/load.ts";
import { compareVersions, minorOf, plainVersion } from "../../spec/versions.ts";
import type { SeenHost } from "../observe/world.ts";
import { howToChoose, placeOfVersion } from "./upgrade.ts";

// A cluster may run a newer containerd or CoreDNS than its image has, above all an adopted one. Neither is replaced by an
// older one unless the file names that version. A restore is exempt: it is how an upgrade is rolled back.

/** For a node that is about to be brought to its image. `live` is its Node, which reports the running version. */
export function guardContainerd(
  file: ClusterFile,
  node: SeenHost,
  variant: Variant,
  live: NodeObject | null | undefined,
): Problem[] {
  const [, running] = /^containerd:\/\/(.+)/.exec(live?.status.nodeInfo?.containerRuntimeVersion ?? "") ?? [];
  const layer = variant.layers.find(({ name }) => name === "containerd");
  if (!running || !layer || node.facts.installation?.layers.containerd === layer.digest) return [];
  const wanted = variant.components.find(({ name }) => name === "containerd")?.version;
  if (!wanted || compareVersions(wanted, running) >= 0) return [];
  // containerd promises compatibility between the patches of one minor version, and none with an earlier minor.
  if (file.cluster.spec.versions?.containerd && minorOf(wanted) === minorOf(running)) return [];
  return [
    {
      message: `${node.name} runs containerd ${plainVersion(running)}, and the image has ${plainVersion(wanted)}, which is older`,
      hint: `${howToChoose(file, "containerd", running)}, or a later one.`,
      at: placeOfVersion(file),
    },
  ];
}

/** For a cluster whose CoreDNS is about to be updated. `image` is the one that its Deployment has. */
export function guardCoreDns(file: ClusterFile, input: ClusterInput, image: string | undefined): Problem[] {
  const [, running] = /:(v?\d+\.\d+\.\d+[^:/@]*)(@|$)/.exec(image ?? "") ?? [];
  const wanted = dig(clusterConfiguration(input), "dns", "imageTag");
  const isChosen = file.cluster.spec.versions?.coredns ?? dig(file.cluster.kubeadm, "cluster", "dns", "imageTag");
  if (!running || typeof wanted !== "string" || isChosen || compareVersions(wanted, running) >= 0) return [];
  return [
    {
      message: `${file.cluster.metadata.name} runs CoreDNS ${plainVersion(running)}, and the image has ${plainVersion(wanted)}, which is older`,
      hint: `${howToChoose(file, "coredns", running)}. Or keep it with \`dns: {imageTag: ${running}}\` in a ClusterConfiguration, if the nodes can pull it.`,
      at: placeOfVersion(file),
    },
  ];
}
