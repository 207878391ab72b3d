import { GarboardError } from "../errors.ts";
import { groupBy } from "../os/data.ts";
import { formatBytes } from "../os/format.ts";
import { runsStaticPods } from "../spec/roles.ts";
import type { Role } from "../spec/schema.ts";

// Chooses the hosts that get a machine in the twin. It is pure.

const MIB = 2 ** 20;
/** Estimates. docs/speed.md has what whole twins have taken. */
const MEMORY: Record<Role, number> = { "control-plane": 640 * MIB, etcd: 256 * MIB, worker: 192 * MIB };
const FOR_EACH_POD = 16 * MIB;
/** Etcd, an API server and the controllers each hold the objects, unpacked. */
const FOR_EACH_BYTE_OF_DATA = 12;
const FOR_THE_REHEARSAL = 512 * MIB;

export const USUAL_SAMPLE = 3;

export interface Candidate {
  name: string;
  group: string;
  role: Role;
  change: "stays" | "leaves" | "joins";
  pods: number;
  /** It has settings of its own, or a pod that others depend on. */
  isSpecial: boolean;
  isDown: boolean;
}

/** Up to `most` of a group: one that stays, one that leaves and one that joins come first, then the special ones. */
function sampleOf<T extends Candidate>(group: T[], most: number): T[] {
  const worth = ({ isDown, isSpecial }: T): number => (isDown ? 0 : 2) + Number(isSpecial);
  const sorted = group.toSorted((a, b) => worth(b) - worth(a));
  const firsts = (["stays", "leaves", "joins"] as const).flatMap(
    (change) => sorted.find((one) => one.change === change) ?? [],
  );
  return [...new Set([...firsts, ...sorted])].slice(0, most);
}

export function memoryFor(hosts: Candidate[], dataBytes: number): number {
  const ofData = (host: Candidate): number => (runsStaticPods(host) ? FOR_EACH_BYTE_OF_DATA * dataBytes : 0);
  return hosts.reduce(
    (sum, host) => sum + MEMORY[host.role] + FOR_EACH_POD * host.pods + ofData(host),
    FOR_THE_REHEARSAL,
  );
}

/** Every control plane and etcd host, and as much of the wanted sample as fits. */
export function chooseHosts<T extends Candidate>(
  all: T[],
  sample: number,
  room: { memory: number; dataBytes: number },
): T[] {
  const fixed = all.filter(runsStaticPods);
  const groups = [
    ...groupBy(
      all.filter((host) => !runsStaticPods(host)),
      ({ group }) => group,
    ).values(),
  ].sort((a, b) => b.length - a.length);
  const largest = groups[0]?.length ?? 0;
  const choices = function* (): Generator<T[]> {
    for (let most = Math.min(sample, largest); most > 1; most--) yield groups.flatMap((group) => sampleOf(group, most));
    for (let kept = groups.length; kept > 0; kept--) yield groups.slice(0, kept).flatMap((group) => sampleOf(group, 1));
    if (groups.length === 0) yield [];
  };
  let needed = 0;
  for (const workers of choices()) {
    const chosen = new Set([...fixed, ...workers]);
    needed = memoryFor([...chosen], room.dataBytes);
    if (needed <= room.memory) return all.filter((host) => chosen.has(host));
  }
  const message = `the smallest twin needs about ${formatBytes(needed)} of memory, and ${formatBytes(room.memory)} are free`;
  throw new GarboardError("refused", message, { hint: "free some, or rehearse on a larger machine." });
}
