import { base64 } from "../kube/kubeconfig.ts";
import type { KubeObject } from "../kube/objects.ts";
import { sha256 } from "../os/files.ts";
import { EXPORT_CRD, PLACEMENT_CRD, PROFILE_CRD, PROPERTY_CRD } from "./crds.ts";
import { ANNOTATION, accountOf, CONTROLLER, LABEL, MULTICLUSTER, NAMESPACE, PORTS, propertiesOf } from "./names.ts";
import { rbacFor } from "./rbac.ts";
import type { ClusterSettings, ControllerSettings } from "./settings.ts";

// What garboard installs in each cluster.

export interface ControllerImage {
  reference: string;
  /** Set for garboard's own, which runs on the nodes that are labelled with it. */
  tag?: string | undefined;
}

function labelled(object: KubeObject, { id }: ControllerSettings, labels: Record<string, string> = {}): KubeObject {
  return { ...object, metadata: { ...object.metadata, labels: { [LABEL.federation]: id, ...labels } } };
}

function inNamespace(apiVersion: string, kind: string, name: string, content: object): KubeObject {
  return { apiVersion, kind, metadata: { name, namespace: NAMESPACE }, ...content };
}

export function secretObject(name: string, key: string, value: string, settings: ControllerSettings): KubeObject {
  return labelled(inNamespace("v1", "Secret", name, { data: { [key]: base64(value) } }), settings);
}

/** What a cluster needs before any controller starts, in the order in which it must be applied. */
export function prerequisites(
  cluster: ClusterSettings,
  settings: ControllerSettings,
  aboutVersion: string,
): KubeObject[] {
  const isController = settings.controllers.includes(cluster.id);
  const crds = [
    ...(isController ? [PLACEMENT_CRD, PROFILE_CRD] : []),
    ...(cluster.labels ? [PROPERTY_CRD, EXPORT_CRD] : []),
  ];
  const properties = (cluster.labels ? propertiesOf(cluster.id, settings.name) : []).map(({ name, value }) => ({
    apiVersion: `about.k8s.io/${aboutVersion}`,
    kind: "ClusterProperty",
    metadata: { name },
    spec: { value },
  }));
  const lease = inNamespace("coordination.k8s.io/v1", "Lease", "active", {});
  const profiles = settings.sites.flatMap(({ id, name, labels }) => {
    const spec = { displayName: name, clusterManager: { name: "garboard" } };
    const profile = inNamespace(`${MULTICLUSTER}/v1alpha1`, "ClusterProfile", id, { spec });
    return isController && labels
      ? [labelled(profile, settings, { ...labels, "x-k8s.io/cluster-manager": "garboard" })]
      : [];
  });
  return [
    labelled({ apiVersion: "v1", kind: "Namespace", metadata: { name: NAMESPACE } }, settings, {
      [LABEL.clusterSet]: settings.name,
    }),
    ...[...crds, ...rbacFor(cluster, settings), lease, ...properties].map((object) => labelled(object, settings)),
    ...profiles,
  ];
}

/** The controller itself. It reads its settings once, so their digest is in its pod template. */
export function controllerObjects(
  cluster: ClusterSettings,
  settings: ControllerSettings,
  image: ControllerImage,
): KubeObject[] {
  const text = JSON.stringify(settings);
  const labels = { "app.kubernetes.io/name": "garboard-federation" };
  const probe = (path: string, periodSeconds: number): object => ({
    httpGet: { path, port: "metrics" },
    ...{ periodSeconds, timeoutSeconds: 5, failureThreshold: 6 },
  });
  const container = {
    name: CONTROLLER,
    image: image.reference,
    imagePullPolicy: image.tag ? "Never" : "IfNotPresent",
    args: [`--cluster=${cluster.id}`],
    ports: [
      { name: "api", containerPort: PORTS.api },
      { name: "metrics", containerPort: PORTS.probes },
    ],
    readinessProbe: probe("/readyz", 2),
    livenessProbe: { ...probe("/healthz", 10), initialDelaySeconds: 30 },
    resources: { requests: { cpu: "50m", memory: "128Mi" } },
    terminationMessagePolicy: "FallbackToLogsOnError",
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } },
  };
  const pod = {
    serviceAccountName: accountOf(cluster.id),
    enableServiceLinks: false,
    terminationGracePeriodSeconds: 10,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: 65_532,
      runAsGroup: 65_532,
      seccompProfile: { type: "RuntimeDefault" },
    },
    ...(image.tag && { nodeSelector: { [LABEL.image]: image.tag } }),
    tolerations: [
      { key: "node-role.kubernetes.io/control-plane", operator: "Exists" },
      ...["not-ready", "unreachable"].map((state) => ({
        ...{ key: `node.kubernetes.io/${state}`, operator: "Exists" },
        ...{ effect: "NoExecute", tolerationSeconds: 30 },
      })),
    ],
    containers: [container],
  };
  const annotations = {
    [ANNOTATION.settings]: sha256(text).slice(0, 16),
    "prometheus.io/scrape": "true",
    "prometheus.io/port": String(PORTS.probes),
  };
  // The old pod stops first, and releases its Leases. Unlike Recreate, this does not wait for a pod on a dead node.
  const strategy = { type: "RollingUpdate", rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } };
  const template = { metadata: { labels, annotations }, spec: pod };
  const ports = [{ name: "api", port: 443, targetPort: "api", nodePort: settings.apiPort }];
  return [
    secretObject("settings", "settings.json", text, settings),
    labelled(inNamespace("v1", "Service", "api", { spec: { type: "NodePort", selector: labels, ports } }), settings),
    labelled(
      inNamespace("apps/v1", "Deployment", CONTROLLER, {
        spec: { replicas: 1, strategy, selector: { matchLabels: labels }, template },
      }),
      settings,
    ),
  ];
}
