import { GarboardError } from "../errors.ts";
import { defaultSourceOf, providerOf } from "../providers/lookup.ts";
import type { ClusterFile } from "../spec/file.ts";
import { type Source, type Sourced, sourceOf } from "../spec/sources.ts";

// Decides the source of a cluster, which its file need not name.

export function withSource(file: ClusterFile, source: Source | undefined): ClusterFile {
  const { source: _, ...spec } = file.cluster.spec;
  return { ...file, cluster: { ...file.cluster, spec: { ...spec, ...(source && { source }) } } };
}

/**
 * For a file with `kubernetes`: the source that it names, or else the one that the cluster has, or else its provider's.
 * `former` is undefined for a new cluster.
 */
export function settleSource(file: ClusterFile, former: Sourced | undefined): ClusterFile {
  const { metadata, spec } = file.cluster;
  const source = spec.source ?? (former ? sourceOf(former) : defaultSourceOf(providerOf(file.cluster)));
  if (spec.versions && source !== "upstream") {
    throw new GarboardError(
      "invalid-file",
      `${metadata.name} has the source ${source}, which has no choice of versions`,
      {
        at: file.locate("versions"),
        hint: "to move it, add `source: upstream`. Otherwise take `versions` out.",
      },
    );
  }
  // Stamps hold the field as it is stored, so naming the source that the cluster has must leave that as it is.
  return withSource(file, former && sourceOf(former) === source ? former.source : source);
}
