import { randomBytes } from "node:crypto";
import { guardCa, guardFile } from "../cluster/checks/guards.ts";
import { guardVersions } from "../cluster/checks/upgrade.ts";
import type { World } from "../cluster/observe/world.ts";
import { type Intent, versionsOf } from "../cluster/plan/intent.ts";
import { guardLayers } from "../cluster/plan/layers.ts";
import type { Change } from "../engine/change.ts";
import { GarboardError, refuse } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { readUserContent } from "../node/config.ts";
import { createKeys } from "../pki/keys.ts";
import { registryKeys } from "../pki/registry.ts";
import { readCa } from "../pki/supplied.ts";
import type { MachinePlan, Provider } from "../providers/provider.ts";
import { ownRegistry } from "../spec/cluster.ts";
import type { ClusterFile } from "../spec/load.ts";
import { type ClusterRecord, newRecord } from "../state/state.ts";
import { addonsFor, imageFor, imagesOnTheWay } from "./images.ts";
import type { Session } from "./session.ts";
import type { Plan } from "./types.ts";

// What plan, apply and restore work out from the file, the state and the provider.

/** All that is known before a host is looked at. */
export interface DesiredState
  extends Pick<Intent, "file" | "content" | "record" | "keys" | "addons" | "takeOver" | "strandVolumes"> {
  /** One image, or for an upgrade over several minor versions, one for each. */
  way: ClusterImage[];
  provider: Provider;
  machines: MachinePlan;
  /** Only the provider's steps are run. */
  machinesOnly?: boolean | undefined;
  /** The state does not have the cluster yet. */
  isNew: boolean;
  /** The state does not have all of `keys` yet. */
  hasNewKeys: boolean;
  review?: Reviewer | undefined;
}

/** May refuse a round before any of it is done. `fresh` are the changes that no earlier round covered. */
export type Reviewer = (round: { desired: DesiredState; world?: World; plan: Plan; fresh: Change[] }) => Promise<void>;

export async function prepare(
  session: Session,
  file: ClusterFile,
  verify: boolean,
  machinesOnly?: boolean,
): Promise<DesiredState> {
  const { cluster } = file;
  const stored = await session.state.record();
  const supplied = cluster.spec.ca && (await readCa(cluster.spec.ca));
  const [image, keys] = await Promise.all([
    imageFor(session, file, stored, verify),
    stored ? session.state.keys() : createKeys(supplied),
  ]);
  const { kubernetes, etcd } = versionsOf(cluster, image);
  const record = stored ?? newRecord(cluster, kubernetes, etcd);
  refuse(guardCa(file, keys, supplied));
  return chart(session, file, { record, keys, image, isNew: !stored, machinesOnly }, verify);
}

/** What the file that was last applied points to, for commands that have no file. */
export async function recordedInputs(
  session: Session,
  record: ClusterRecord,
): Promise<Pick<DesiredState, "keys" | "content" | "addons"> & { image: ClusterImage }> {
  const { cluster } = record;
  const file = { cluster, warnings: [], locate: session.locate, missingFiles: async () => [] };
  const image = await imageFor(session, file, record, true);
  if (image.kubernetes !== record.kubernetes) {
    const message = `${session.name} runs Kubernetes ${record.kubernetes}, and its image now has ${image.kubernetes}`;
    throw new GarboardError("refused", message, { hint: "run `garboard apply` first." });
  }
  const [keys, content] = await Promise.all([session.state.keys(), readUserContent(cluster, session.secrets)]);
  session.secrets.learn(cluster, content.files);
  return { image, keys, content, addons: await addonsFor(session, file, image) };
}

type Start = Pick<DesiredState, "record" | "keys" | "isNew" | "machinesOnly"> & { image: ClusterImage };

/** Refuses what it can from the file and the state alone, and finds the images on the way. */
export async function chart(
  session: Session,
  file: ClusterFile,
  { record, keys, image, isNew, machinesOnly }: Start,
  verify: boolean,
): Promise<DesiredState> {
  const { cluster } = file;
  refuse(guardFile(file, record, image.kubernetes));
  if (machinesOnly && !cluster.spec.openstack) {
    throw new GarboardError("invalid-option", "--machines-only is for provider openstack", { hint: "leave it out." });
  }
  const way = await imagesOnTheWay(session, file, record, image, verify);
  const stops = [record, ...way.map((next) => versionsOf(cluster, next))];
  refuse(stops.slice(1).flatMap((to, i) => guardVersions(file, record, stops[i] ?? record, to)));
  const content = await readUserContent(cluster, session.secrets);
  session.secrets.learn(cluster, content.files);
  const addons = await addonsFor(session, file, image);
  refuse(way.flatMap((next) => guardLayers({ file, image: next, addons: next === image ? addons : [] })));
  const registry = ownRegistry(cluster) ? await registryKeys(keys.registry, Date.now()) : keys.registry;
  session.secrets.add(registry?.password ?? "");
  const secret = keys.machines ?? (cluster.spec.openstack && randomBytes(32).toString("base64"));
  const hasNewKeys = registry !== keys.registry || secret !== keys.machines;
  const provider = await session.provider(cluster, record.id);
  const known = { record, keys: { ...keys, registry, machines: secret }, machinesOnly };
  const machines = await provider.plan({ ...known, locate: file.locate });
  return { file, content, ...known, hasNewKeys, addons, way, isNew, provider, machines };
}
