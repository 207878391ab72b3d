import { randomBytes } from "node:crypto";
import { readUserContent } from "../bundle/bundle.ts";
import { guardCa, guardFile } from "../cluster/guards.ts";
import { type Intent, versionsOf } from "../cluster/intent.ts";
import { guardLayers } from "../cluster/plan-cargo.ts";
import { guardVersions } from "../cluster/upgrade.ts";
import type { World } from "../cluster/world.ts";
import type { Change } from "../engine/change.ts";
import { GarboardError, refuse } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { createKeys } from "../pki/keys.ts";
import { registryKeys } from "../pki/registry.ts";
import { readCa } from "../pki/supplied.ts";
import type { MachinePlan, Provider } from "../providers/provider.ts";
import { ownRegistry } from "../spec/cluster.ts";
import { invalid } from "../spec/document.ts";
import type { ClusterFile } from "../spec/load.ts";
import { type ClusterRecord, newRecord } from "../state/ledger.ts";
import { addonsFor, imageFor, imagesOnTheWay } from "./course-images.ts";
import { planMachines } from "./machines.ts";
import type { Session } from "./session.ts";
import type { Plan } from "./types.ts";
import { type FileOptions, readClusterFile } from "./validate.ts";

// What plan, apply and restore work out from the file, the state and the provider.

/** All that is known before a host is looked at. */
export interface Course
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
export type Reviewer = (round: { course: Course; world?: World; plan: Plan; fresh: Change[] }) => Promise<void>;

export async function readRunnableFile(options: FileOptions, isAdopted = false): Promise<ClusterFile> {
  const file = await readClusterFile(options, isAdopted);
  const missing = await file.missingFiles();
  if (missing.length > 0) throw invalid(options.file, missing);
  return file;
}

export async function prepare(
  session: Session,
  file: ClusterFile,
  verify: boolean,
  machinesOnly?: boolean,
): Promise<Course> {
  const { cluster } = file;
  const stored = await session.ledger.record();
  const supplied = cluster.spec.ca && (await readCa(cluster.spec.ca));
  const [image, keys] = await Promise.all([
    imageFor(session, file, stored, verify),
    stored ? session.ledger.keys() : createKeys(supplied),
  ]);
  const { kubernetes, etcd } = versionsOf(cluster, image);
  const record = stored ?? newRecord(cluster, kubernetes, etcd);
  refuse(guardCa(file, keys, supplied));
  return chart(session, file, { record, keys, image, isNew: !stored, machinesOnly }, verify);
}

/** What the file that was last applied points to, for commands that have no file. */
export async function recordedCourse(
  session: Session,
  record: ClusterRecord,
): Promise<Pick<Course, "keys" | "content" | "addons"> & { image: ClusterImage }> {
  const { cluster } = record;
  const file = { cluster, warnings: [], locate: session.locate, missingFiles: async () => [] };
  const image = await imageFor(session, file, record, true);
  if (image.kubernetes !== record.kubernetes) {
    const message = `${session.name} runs Kubernetes ${record.kubernetes}, and its image now has ${image.kubernetes}`;
    throw new GarboardError("refused", message, { hint: "run `garboard apply` first." });
  }
  const [keys, content] = await Promise.all([session.ledger.keys(), readUserContent(cluster, session.secrets)]);
  session.secrets.learn(cluster, content.files);
  return { image, keys, content, addons: await addonsFor(session, file, image) };
}

type Start = Pick<Course, "record" | "keys" | "isNew" | "machinesOnly"> & { image: ClusterImage };

/** Refuses what it can from the file and the state alone, and finds the images on the way. */
export async function chart(
  session: Session,
  file: ClusterFile,
  { record, keys, image, isNew, machinesOnly }: Start,
  verify: boolean,
): Promise<Course> {
  const { cluster } = file;
  cluster.adopted = record.cluster.adopted;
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
  const machines = await planMachines(provider, file, known);
  return { file, content, ...known, hasNewKeys, addons, way, isNew, provider, machines };
}
