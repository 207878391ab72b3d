import type { Seed } from "../../node/registry.ts";
import type { HostRecord } from "../../state/state.ts";
import { delivery } from "./relay.ts";
import { type ClusterStep, scriptStep } from "./runtime.ts";

// Steps for what a cluster image carries besides Kubernetes.

export function seedRegistry(host: HostRecord, { layer, repository, tag = "" }: Seed): ClusterStep {
  const { name, digest, container } = layer;
  const args = [digest, container?.digest ?? "", repository, tag];
  // Each architecture has a layer of this name.
  const kind = `seed/${name}-${digest.slice(-8)}` as const;
  const parcel = { host, layer, action: { script: "seed", args } };
  return delivery(parcel, kind, `seed the registry with ${container?.reference}`, 2);
}

export function installPackages(host: HostRecord, packages: readonly string[]): ClusterStep {
  const args = [packages.some((name) => name.startsWith("packages-rpm-")) ? "rpm" : "deb", ...packages];
  return {
    ...scriptStep(host, "packages", "install OS packages", { script: "packages", args }),
    deadline: 15 * 60_000,
  };
}

export function release(host: HostRecord, surplus: string[]): ClusterStep {
  return scriptStep(host, "release", "let go of what the image has dropped", { script: "release", args: surplus });
}
