import { controllerOf, isMirror } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import {
  type Container,
  fullName,
  imagesOf,
  type NodeTerm,
  type PodVolume,
  repositoryOf,
  type WholePod,
  workloadOf,
} from "./pods.ts";
import type { StandInReason } from "./result.ts";

// Decides what a pod becomes on the twin. It is pure, and leaves a pod that it has changed as it is.

export const STAND_IN_IMAGE = "localhost/garboard/stand-in:1";
/** The annotation of a stand-in, with the reason. */
export const STAND_IN = "garboard/stand-in";
/** The annotation of a stand-in that never becomes ready, as its pod did not in production. */
export const UNREADY = "garboard/stand-in-unready";
/** The label of a Node that has no machine in the twin. */
export const LEFT_OUT = "garboard/left-out";

export interface PodRules {
  /** The images that the twin's nodes have. */
  images: string[];
  /** Those that production would fail to pull, and which must fail here too. */
  missingImages: string[];
  /** Of the cluster image: a tag of one of these that is neither there nor `inUse` is missing. */
  repositories: string[];
  inUse: string[];
  /** By the label `k8s-app`: what kube-proxy and CoreDNS run if their own images are not there. */
  systemImages: Record<string, string>;
  /** By NAMESPACE/NAME: the claims whose data the twin lacks, each with the nodes that can mount it. */
  claims: Record<string, NodeTerm[]>;
  /** The uids of the controllers that had no pod but broken ones. */
  unready: string[];
  /** The workloads whose real pods did not start on the twin. */
  failed: string[];
  /** The workloads that must run on a machine, if some Nodes have none. */
  vital: string[];
}

/** Kinds of volume that need nothing outside the node and the API. */
const FROM_THE_API = ["configMap", "secret", "projected"];
const SELF_CONTAINED = [...FROM_THE_API, "emptyDir", "downwardAPI", "hostPath"];

/** Arguments: ports. Like a server that is told to stop, it serves for a moment more. */
const SERVE = 'for port; do httpd -p "$port" -h /www; done; trap "sleep 1; exit 0" TERM; sleep 2147483647 & wait';

const RESTRICTED = {
  runAsNonRoot: true,
  runAsUser: 65535,
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ["ALL"] },
  seccompProfile: { type: "RuntimeDefault" },
};

export function claimsOf({ metadata, spec }: WholePod): string[] {
  return (spec.volumes ?? []).flatMap(({ persistentVolumeClaim: claim }) =>
    claim ? `${metadata.namespace}/${dig(claim, "claimName")}` : [],
  );
}

export function standInReason({ metadata }: Pick<WholePod, "metadata">): StandInReason | undefined {
  return metadata.annotations?.[STAND_IN] as StandInReason | undefined;
}

function systemImageOf({ metadata }: WholePod, rules: PodRules): string | undefined {
  return metadata.namespace === "kube-system" ? rules.systemImages[metadata.labels?.["k8s-app"] ?? ""] : undefined;
}

export function whyStandIn(pod: WholePod, rules: PodRules): StandInReason | undefined {
  if (systemImageOf(pod, rules)) return undefined;
  const absent = imagesOf(pod).filter((image) => !rules.images.includes(image));
  const isMissing = (image: string): boolean =>
    rules.missingImages.includes(image) ||
    (rules.repositories.includes(repositoryOf(image)) && !rules.inUse.includes(image));
  if (absent.some(isMissing)) return undefined;
  if (absent.length > 0) return "image";
  const isOutside = (volume: PodVolume): boolean =>
    ![...SELF_CONTAINED, "persistentVolumeClaim"].some((kind) => kind in volume);
  if (pod.spec.volumes?.some(isOutside) || claimsOf(pod).some((claim) => claim in rules.claims)) return "volume";
  return rules.failed.includes(workloadOf(pod)) ? "start" : undefined;
}

/** `isBroken`: this very pod was not going to be ready in production. */
export function forTwin(pod: WholePod, rules: PodRules, isBroken = false): WholePod {
  if (isMirror(pod) || standInReason(pod)) return pod;
  const reason = whyStandIn(pod, rules);
  if (!reason) return asReal(pod, rules);
  return asStandIn(pod, reason, rules, isBroken || rules.unready.includes(controllerOf(pod)?.uid ?? ""));
}

function asReal(pod: WholePod, rules: PodRules): WholePod {
  const { spec } = pod;
  const offline = (container: Container): Container => ({
    ...container,
    image: rules.images.includes(fullName(container.image))
      ? container.image
      : (systemImageOf(pod, rules) ?? container.image),
    imagePullPolicy: container.imagePullPolicy === "Always" ? "IfNotPresent" : container.imagePullPolicy,
  });
  const real = {
    ...pod,
    spec: { ...spec, containers: spec.containers.map(offline), initContainers: spec.initContainers?.map(offline) },
  };
  return rules.vital.includes(workloadOf(pod)) ? onMachines(real) : real;
}

export function isKeptToMachines({ spec }: WholePod): boolean {
  return JSON.stringify(spec.affinity ?? "").includes(LEFT_OUT);
}

export function onMachines(pod: WholePod): WholePod {
  return isKeptToMachines(pod)
    ? pod
    : confined(pod, [{ matchExpressions: [{ key: LEFT_OUT, operator: "DoesNotExist" }] }]);
}

/** It keeps all that the scheduler, a budget or a Service goes by, and still needs its ConfigMaps and Secrets. */
function asStandIn(pod: WholePod, reason: StandInReason, rules: PodRules, isUnready: boolean): WholePod {
  const { runtimeClassName, overhead, readinessGates, resourceClaims, hostUsers, initContainers, ...spec } = pod.spec;
  const isFromApi = (volume: PodVolume): boolean =>
    FROM_THE_API.some((kind) => kind in volume) && !JSON.stringify(volume).includes("resourceFieldRef");
  const volumes = (spec.volumes ?? []).filter(isFromApi) as NonNullable<WholePod["spec"]["volumes"]>;
  const isJob = (spec.restartPolicy ?? "Always") !== "Always";
  const containers = spec.containers.map(({ name, ports, env, envFrom, resources }, i): Container => {
    const listening = (ports ?? []).filter(({ protocol = "TCP" }) => protocol === "TCP");
    const amounts = (kind: "requests" | "limits"): Record<string, string> =>
      Object.fromEntries(Object.entries(resources?.[kind] ?? {}).filter(([key]) => !key.startsWith("hugepages-")));
    return {
      ...{ name, env, envFrom, ...(ports && { ports }) },
      image: STAND_IN_IMAGE,
      imagePullPolicy: "IfNotPresent",
      command: [
        "/bin/sh",
        "-c",
        isJob ? "exit 0" : SERVE,
        "sh",
        ...listening.map((port) => String(port.containerPort)),
      ],
      resources: { requests: amounts("requests"), limits: amounts("limits") },
      securityContext: RESTRICTED,
      volumeMounts: i > 0 ? [] : volumes.map((volume) => ({ name: volume.name, mountPath: `/volumes/${volume.name}` })),
      ...(isUnready && { readinessProbe: { tcpSocket: { port: 1 }, periodSeconds: 3600 } }),
    };
  });
  const sysctls = spec.hostNetwork ? [] : [{ name: "net.ipv4.ip_unprivileged_port_start", value: "0" }];
  const kept = Object.entries(pod.metadata.annotations ?? {}).filter(([key]) => !key.startsWith("container.apparmor."));
  const annotations = { ...Object.fromEntries(kept), [STAND_IN]: reason, ...(isUnready && { [UNREADY]: "" }) };
  const standIn: WholePod = {
    ...pod,
    metadata: { ...pod.metadata, annotations },
    spec: { ...spec, containers, volumes, securityContext: { sysctls } },
  };
  // A pod with a local volume can only come back to its own node.
  return claimsOf(pod).reduce((result, claim) => confined(result, rules.claims[claim] ?? []), standIn);
}

/** Requires one of `terms` of its node, besides what it required already. */
function confined(pod: WholePod, terms: NodeTerm[]): WholePod {
  if (terms.length === 0) return pod;
  const REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution";
  const affinity = (pod.spec.affinity ?? {}) as { nodeAffinity?: object };
  const own = (dig(affinity, "nodeAffinity", REQUIRED, "nodeSelectorTerms") ?? [{}]) as NodeTerm[];
  const nodeSelectorTerms = own.flatMap((a) =>
    terms.map((b) => ({
      matchExpressions: [...(a.matchExpressions ?? []), ...(b.matchExpressions ?? [])],
      matchFields: [...(a.matchFields ?? []), ...(b.matchFields ?? [])],
    })),
  );
  const nodeAffinity = { ...affinity.nodeAffinity, [REQUIRED]: { nodeSelectorTerms } };
  return { ...pod, spec: { ...pod.spec, affinity: { ...affinity, nodeAffinity } } };
}
