import { z } from "zod";
import { documentsIn } from "../addons/manifests.ts";
import { readInventories } from "../cluster/addons/inventory.ts";
import { unpackRelease } from "../cluster/addons/releases.ts";
import { GarboardError, messageOf } from "../errors.ts";
import { baseOf, type KubeClient } from "../kube/client.ts";
import { displayName, groupOf, type Resource, servedVersions } from "../kube/kinds.ts";
import { metadataIn } from "../kube/metadata.ts";
import type { Metadata } from "../kube/objects.ts";
import { groupBy } from "../os/data.ts";
import { formatList } from "../os/format.ts";
import { tryJson } from "../os/json.ts";
import { API_SERVICES } from "./admission.ts";
import type { RehearsalFault } from "./result.ts";

// Finds the objects, add-ons and Helm releases that need an API which the change has taken away.

export interface ServedKind {
  apiVersion: string;
  kind: string;
  path: string;
}

export interface Apis {
  /** Each group's preferred version comes first. */
  kinds: ServedKind[];
  /** The groups of CRDs and of aggregated APIs. */
  added: Set<string>;
  /** By `typeOf`, for kinds that have only alpha or beta versions: some of their objects. */
  unstable: Map<string, string[]>;
}

export interface Use {
  apiVersion: string;
  kind: string;
  user: string;
}

const LastApplied = z.object({ apiVersion: z.string() });
const Release = z.object({ manifest: z.string() });

function typeOf(kind: Pick<ServedKind, "apiVersion" | "kind">): string {
  return `${groupOf(kind)}/${kind.kind}`;
}

function preferred({ kinds }: Pick<Apis, "kinds">): ServedKind[] {
  return [...groupBy(kinds, typeOf).values()].map(([first]) => first as ServedKind);
}

export async function readApis(api: KubeClient): Promise<Apis> {
  type ApiService = { metadata: Metadata; spec: { group?: string } };
  const registered = await api.list<ApiService>(API_SERVICES);
  const isAdded = ({ metadata }: ApiService): boolean =>
    metadata.labels?.["kube-aggregator.kubernetes.io/automanaged"] !== "onstart";
  const added = new Set(registered.filter(isAdded).map(({ spec }) => spec.group ?? ""));
  const kinds: ServedKind[] = [];
  for (const apiVersion of await servedVersions(api)) {
    const base = baseOf(apiVersion);
    const found = await api
      .get<{ resources: Resource[] }>(base)
      .catch((error: unknown) => (added.has(groupOf({ apiVersion })) ? undefined : Promise.reject(error)));
    for (const { name, kind, verbs } of found?.resources ?? [])
      if (verbs.includes("watch")) kinds.push({ apiVersion, kind, path: `${base}/${name}` });
  }
  const unstable: Apis["unstable"] = new Map();
  for (const one of preferred({ kinds }).filter(
    (kind) => /alpha|beta/.test(kind.apiVersion) && !added.has(groupOf(kind)),
  )) {
    const items = await api.list<{ metadata: Metadata }>(one.path);
    unstable.set(
      typeOf(one),
      items.map(({ metadata }) => displayName({ ...one, ...metadata })),
    );
  }
  return { kinds, added, unstable };
}

/** The versions in which an object's manifests are written. */
function appliedAs({ annotations, managedFields = [] }: Metadata): string[] {
  const last = tryJson(LastApplied, annotations?.["kubectl.kubernetes.io/last-applied-configuration"] ?? "");
  const appliers = managedFields.filter(({ operation, subresource }) => operation === "Apply" && !subresource);
  return [last, ...(appliers as { apiVersion?: string }[])].flatMap((one) => one?.apiVersion ?? []);
}

/** Helm cannot upgrade a release whose last manifest has a kind that the cluster lacks. */
async function usesOfReleases(api: KubeClient): Promise<Use[]> {
  type Secret = { metadata: Metadata; data?: { release?: string } };
  const secrets = await api.list<Secret>("/api/v1/secrets", {
    labelSelector: "owner=helm,status=deployed",
    fieldSelector: "type=helm.sh/release.v1",
  });
  return secrets.flatMap(({ metadata, data }) => {
    const { manifest = "" } = tryJson(Release, unpackRelease(data?.release ?? "")) ?? {};
    const field = (document: string, name: string): string =>
      new RegExp(`^${name}: *["']?([\\w./-]+)`, "m").exec(document)?.[1] ?? "";
    const user = `the Helm release ${metadata.namespace}/${metadata.labels?.name}`;
    return documentsIn(manifest).map((document) => ({
      apiVersion: field(document, "apiVersion"),
      kind: field(document, "kind"),
      user,
    }));
  });
}

/** Pure. */
export function faultsOfRemovals(before: Apis, after: Apis, uses: Use[]): RehearsalFault[] {
  const isServed = ({ apiVersion, kind }: Omit<Use, "user">): boolean =>
    after.kinds.some((one) => one.apiVersion === apiVersion && one.kind === kind);
  return before.kinds
    .filter((kind) => !isServed(kind))
    .flatMap((removed): RehearsalFault[] => {
      const { apiVersion, kind } = removed;
      const successor = after.kinds.find((one) => typeOf(one) === typeOf(removed));
      const lost = successor ? [] : (before.unstable.get(typeOf(removed)) ?? []);
      const users = new Set([
        ...lost,
        ...uses.filter((use) => use.apiVersion === apiVersion && use.kind === kind).map(({ user }) => user),
      ]);
      if (users.size === 0) return [];
      const message = `${kind} in ${apiVersion} is gone after the change, and is used by ${formatList([...users], 10)}`;
      const hint = successor
        ? `first write those manifests for ${successor.apiVersion}, and apply them.`
        : "no version of that kind is left. Remove its objects first.";
      return [{ kind: "api", message, hint }];
    });
}

/** Reads every object once. Kinds that others serve are left out if they cannot be read, since their servers may be stand-ins. */
export async function surveyApis(
  api: KubeClient,
  before: Apis,
): Promise<{ objects: number; faults: RehearsalFault[] }> {
  const after = await readApis(api);
  const inventories = await readInventories(api);
  const uses: Use[] = [
    ...inventories.flatMap(({ name, items }) =>
      items.map(({ apiVersion, kind }) => ({ apiVersion, kind, user: `the add-on ${name}` })),
    ),
    ...(await usesOfReleases(api)),
  ];
  const faults: RehearsalFault[] = [];
  let objects = 0;
  for (const served of preferred(after).filter(({ kind }) => kind !== "Event")) {
    const { kind, path } = served;
    try {
      for await (const metadata of metadataIn(api, path)) {
        objects++;
        for (const apiVersion of appliedAs(metadata).filter((one) => one !== served.apiVersion))
          uses.push({ apiVersion, kind, user: displayName({ ...served, ...metadata }) });
      }
    } catch (error) {
      if (!(error instanceof GarboardError) || error.code !== "api") throw error;
      if (!after.added.has(groupOf(served)))
        faults.push({ kind: "api", message: `objects of the kind ${kind} cannot be read: ${messageOf(error)}` });
    }
  }
  return { objects, faults: [...faults, ...faultsOfRemovals(before, after, uses)] };
}
