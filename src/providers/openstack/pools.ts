import { inRolloutOrder } from "../../machines/fleet.ts";
import type { Pool } from "../../machines/machine.ts";
import { sha256 } from "../../os/files.ts";
import { type Cluster, isNodeGroup } from "../../spec/cluster.ts";
import { runsApiServer, runsWorkloads } from "../../spec/roles.ts";
import { DEFAULT_AFFINITY, type OpenStackSettings, type ServerSettings } from "./schema.ts";

/** A group's server settings, with all that it inherits from `spec.openstack`. */
export interface ServerPool
  extends Pool,
    Pick<ServerSettings, "bootVolume" | "configDrive" | "securityGroups" | "metadata"> {
  /** What the group itself sets. */
  own: ServerSettings;
  flavor: string;
  image: string;
  affinity: NonNullable<ServerSettings["affinity"]>;
}

export function poolsOf({ spec: { bastions = [], groups } }: Cluster, settings: OpenStackSettings): ServerPool[] {
  const needsFloatingIP = (group: Pool["group"]): boolean => {
    if (!isNodeGroup(group)) return true;
    if (runsApiServer(group)) return !settings.loadBalancer?.enabled;
    return runsWorkloads(group) && !bastions.some(({ size }) => size);
  };
  const written: (Pool["group"] & { openstack?: ServerSettings })[] = [...bastions, ...groups];
  const pools = written.map(({ openstack: own = {}, ...group }): ServerPool => {
    const merged = { ...settings, ...own };
    const { flavor = "", image = "", affinity = DEFAULT_AFFINITY } = merged;
    const { bootVolume, configDrive, zones, securityGroups } = merged;
    const fixed = [flavor, image, bootVolume?.size, bootVolume?.type, !!configDrive, affinity];
    return {
      ...{ group, own, flavor, image, bootVolume, configDrive, affinity, zones, securityGroups },
      metadata: { ...settings.metadata, ...own.metadata },
      subnets: own.subnets ?? settings.subnets.map(({ name }) => name),
      hasPublicAddress: own.floatingIP ?? needsFloatingIP(group),
      generation: sha256(JSON.stringify(fixed)).slice(0, 12),
      generationCovers: "flavor, image, disk or affinity",
    };
  });
  return inRolloutOrder(pools);
}
