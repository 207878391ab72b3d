import type { Dial } from "../dns/rfc2136.ts";
import type { StepControl } from "../engine/step.ts";
import { GarboardError, messageOf } from "../errors.ts";
import type { Action } from "../host/actions.ts";
import { baseOf, type KubeClient, pluralOf } from "../kube/client.ts";
import type { KubeObject, NodeObject } from "../kube/objects.ts";
import { acceptedSigners } from "../kube/tokens.ts";
import { dig } from "../os/data.ts";
import type { ClusterRecord } from "../state/state.ts";
import { CRDS, PROPERTY_CRD } from "./crds.ts";
import type { ClusterEntry } from "./file.ts";
import type { Lease } from "./leases.ts";
import { CONTROLLER, CORE, LABEL, MULTICLUSTER, NAMESPACE, PATH } from "./names.ts";
import type { Placement } from "./placement.ts";
import { RBAC } from "./rbac.ts";
import type { ClusterSettings } from "./settings.ts";

/** A control plane that garboard can log in to. */
export interface ControlPlaneHost {
  name: string;
  perform(action: Action, control: StepControl): Promise<unknown>;
  dial: Dial;
}

/** This machine's connection to a cluster, as its administrator. */
export interface ClusterAccess extends Pick<ClusterSettings, "servers" | "serverName" | "ca"> {
  entry: ClusterEntry;
  api: KubeClient;
  /** Undefined for a cluster that is known by a kubeconfig. */
  clusterRecord?: ClusterRecord | undefined;
  controlPlanes: ControlPlaneHost[];
}

export interface FederationFacts {
  uid: string;
  /** By KIND/NAME: all that garboard installed, and unmanaged objects with the same names. */
  objects: Map<string, KubeObject>;
  /** The version of ClusterProperty that it stores. */
  aboutVersion: string;
  /** The ids of the keys whose tokens it accepts, if it says. */
  signers?: string[] | undefined;
  nodes: NodeObject[];
  placements: Placement[];
}

export interface ObservedCluster extends ClusterAccess {
  /** Undefined if it could not be observed, and `failure` then says why. */
  facts?: FederationFacts | undefined;
  failure?: string | undefined;
}

export function nameOf({ kind, metadata }: KubeObject): string {
  return `${kind}/${metadata.name}`;
}

export function isInstalledBy(object: KubeObject | undefined, federation: string): boolean {
  return object?.metadata.labels?.[LABEL.federation] === federation;
}

export function controllerDeploymentIn({ facts }: ObservedCluster): KubeObject | undefined {
  return facts?.objects.get(`Deployment/${CONTROLLER}`);
}

export function leaseIn({ facts }: ObservedCluster): Lease | undefined {
  return facts?.objects.get("Lease/active");
}

const NAMESPACED = {
  v1: ["ServiceAccount", "Secret", "Service"],
  "apps/v1": ["Deployment"],
  "coordination.k8s.io/v1": ["Lease"],
  [`${RBAC}/v1`]: ["Role", "RoleBinding"],
  [`${MULTICLUSTER}/v1alpha1`]: ["ClusterProfile"],
};

export async function observe(
  access: ClusterAccess,
  federation: string,
  signal: AbortSignal,
): Promise<ObservedCluster> {
  try {
    return { ...access, facts: await readFacts(access, federation) };
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof GarboardError)) throw error;
    return { ...access, failure: messageOf(error) };
  }
}

async function readFacts({ api, entry }: ClusterAccess, federation: string): Promise<FederationFacts> {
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
  const [signers, nodes, placements, ...lists] = await Promise.all([
    acceptedSigners(api),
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
  return { uid, objects, aboutVersion, signers, nodes, placements };
}
