import type { MachineKeys } from "../pki/machines.ts";
import { isNodeGroup, type SshTarget } from "../spec/cluster.ts";
import { isLabelValue } from "../spec/fields.ts";
import type { MachineDriver } from "./driver.ts";
import type { Machine, Pool } from "./machine.ts";
import type { Member } from "./plan.ts";
import { LOGIN } from "./user-data.ts";

/** A slot, or a machine that is being retired. */
export interface Destination {
  name: string;
  pool: Pool | undefined;
  machine: Machine | undefined;
}

const isBastion = ({ pool }: Destination): boolean => !!pool && !isNodeGroup(pool.group);
const isPublic = ({ pool }: Destination): boolean => !!pool?.hasPublicAddress;

/** How SSH reaches each machine. Addresses are looked up on use, so it also serves machines that are being created. */
export class Routes {
  /** A bastion, or failing that a node with a public address. */
  readonly jumpHost: Destination | undefined;
  private readonly driver: MachineDriver;
  private readonly keys: MachineKeys;

  /** `candidates` are in order of preference as the jump host. */
  constructor(candidates: Destination[], driver: MachineDriver, keys: MachineKeys) {
    this.jumpHost = candidates.find(isBastion) ?? candidates.find(isPublic);
    this.driver = driver;
    this.keys = keys;
  }

  /** With a bastion, even nodes that have a public address accept SSH only from it. */
  jumpHostFor(destination: Destination): Destination | undefined {
    const { jumpHost } = this;
    const isDirect = jumpHost && isBastion(jumpHost) ? isBastion(destination) : isPublic(destination);
    return isDirect || jumpHost?.name === destination.name ? undefined : jumpHost;
  }

  target(destination: Destination): SshTarget {
    const jump = this.jumpHostFor(destination);
    const { id = "", privateAddress = "", publicAddress } = this.lookUp(destination);
    return {
      address: (jump ? undefined : publicAddress) ?? privateAddress,
      ssh: { ...destination.pool?.group.ssh, user: LOGIN, port: 22 },
      made: { hostKeys: [this.keys.host(id).publicKey], via: jump && this.target(jump) },
    };
  }

  /** The machine as a host of the cluster. Undefined for a bastion. */
  member(destination: Destination): Member | undefined {
    const { name, pool, machine } = destination;
    if (!machine || !pool || !isNodeGroup(pool.group)) return undefined;
    const { name: group, role, size: _size, hosts: _hosts, ...settings } = pool.group;
    const { providerId, zone, instanceType } = this.driver.describeNode(machine);
    const known = { "topology.kubernetes.io/zone": zone, "node.kubernetes.io/instance-type": instanceType };
    const valid = Object.entries(known).filter((pair): pair is [string, string] => !!pair[1] && isLabelValue(pair[1]));
    const labels = { ...Object.fromEntries(valid), ...settings.labels };
    const target = this.target(destination);
    const { privateAddress: nodeAddress = "", publicAddress } = this.lookUp(destination);
    const host = { ...settings, name, address: target.address, nodeAddress, providerId, labels };
    return { group, role, host, target, publicAddress };
  }

  /** A public address that the file no longer asks for is about to be released. */
  private lookUp(destination: Destination): ReturnType<MachineDriver["lookUp"]> {
    const found = this.driver.lookUp(destination.name);
    return isPublic(destination) ? found : { ...found, publicAddress: undefined };
  }
}
