import type { Dial } from "../dns/rfc2136.ts";
import type { StepControl } from "../engine/step.ts";
import { GarboardError, messageOf } from "../errors.ts";
import type { Action } from "../host/actions.ts";
import { baseOf, type KubeClient, pluralOf } from "../kube/client.ts";
import type { KubeObject, NodeObject } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import type { ClusterRecord } from "../state/state.ts";
import { CRDS, PROPERTY_CRD } from "./crds.ts";
import type { SiteEntry } from "./file.ts";
import type { Lease } from "./leases.ts";
import { CORE, LABEL, MULTICLUSTER, NAMESPACE, PATH } from "./names.ts";
import type { Placement } from "./placement.ts";
import { RBAC } from "./rbac.ts";
import type { SiteSettings } from "./settings.ts";

/** A control plane that garboard can log in to. */
export interface Plane {
  name: string;
  perform(action: Action, control: StepControl): Promise<unknown>;
  dial: Dial;
}

/** This machine's way into a cluster, as its administrator. */
export interface Access extends Pick<SiteSettings, "servers" | "serverName" | "ca"> {
  entry: SiteEntry;
  api: KubeClient;
  /** Undefined for a cluster that is known by a kubeconfig. */
  cluster?: ClusterRecord | undefined;
  planes: Plane[];
}

export interface Facts {
  uid: string;
  /** By KIND/NAME: all of ours, and others' that have a name that we use. */
  objects: Map<string, KubeObject>;
  /** The version of ClusterProperty that it stores. */
  aboutVersion: string;
  nodes: NodeObject[];
  placements: Placement[];
}

export interface Sight extends Access {
  /** Undefined if it could not be looked at. */
  facts?: Facts | undefined;
  failure?: string | undefined;
}

export function nameOf({ kind, metadata }: KubeObject): string {
  return `${kind}/${metadata.name}`;
}

export function isOwn(object: KubeObject | undefined, federation: string): boolean {
  return object?.metadata.labels?.[LABEL.federation] === federation;
}

export function leaseIn({ facts }: Sight): Lease | undefined {
  return facts?.objects.get("Lease/active");
}

const NAMESPACED = {
  v1: ["ServiceAccount", "Secret", "Service"],
  "apps/v1": ["Deployment"],
  "coordination.k8s.io/v1": ["Lease"],
  [`${RBAC}/v1`]: ["Role", "RoleBinding"],
  [`${MULTICLUSTER}/v1alpha1`]: ["ClusterProfile"],
};

export async function observe(access: Access, federation: string, signal: AbortSignal): Promise<Sight> {
  try {
    return { ...access, facts: await gather(access, federation) };
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof GarboardError)) throw error;
    return { ...access, failure: messageOf(error) };
  }
}

async function gather({ api, entry }: Access, federation: string): Promise<Facts> {
  const uid = (await api.get<KubeObject>("/api/v1/namespaces/kube-system"))?.metadata.uid;
  if (!uid) throw new GarboardError("api", "it has no namespace kube-system");
  const singles = [CORE, ...CRDS.map(({ metadata }) => `${PATH.crds}/${metadata.name}`)];
  const found = (await Promise.all(singles.map((path) => api.get<KubeObject>(path)))).filter(
    (one) => one !== undefined,
  );
  const about = found.find(({ metadata }) => metadata.name === PROPERTY_CRD.metadata.name) ?? PROPERTY_CRD;
  const aboutVersion = String(
    dig(
      [dig(about, "spec", "versions")].flat().find((one) => dig(one, "storage")),
      "name",
    ),
  );

  const list = async (apiVersion: string, kind: string, scope: string, labelSelector = ""): Promise<KubeObject[]> => {
    const path = `${baseOf(apiVersion)}${scope}/${pluralOf(kind)}`;
    return (await api.list<KubeObject>(path, { labelSelector })).map((item) => ({ ...item, apiVersion, kind }));
  };
  const [nodes, placements, ...lists] = await Promise.all([
    entry.isController ? api.list<NodeObject>("/api/v1/nodes") : [],
    entry.isController ? api.list<Placement>(PATH.placements) : [],
    list(`about.k8s.io/${aboutVersion}`, "ClusterProperty", ""),
    ...["ClusterRole", "ClusterRoleBinding"].map((kind) =>
      list(`${RBAC}/v1`, kind, "", `${LABEL.federation}=${federation}`),
    ),
    ...Object.entries(NAMESPACED).flatMap(([apiVersion, kinds]) =>
      kinds.map((kind) => list(apiVersion, kind, `/namespaces/${NAMESPACE}`)),
    ),
  ]);
  const objects = new Map([...found, ...lists.flat()].map((object) => [nameOf(object), object]));
  return { uid, objects, aboutVersion, nodes, placements };
}
