// The kinds of document that may follow the cluster's own.

export type Settings = Record<string, unknown>;

/** kubeadm, kubelet and kube-proxy settings in v1beta4's shape, without apiVersion and kind. */
export interface KubeadmSettings {
  cluster?: Settings;
  init?: Settings;
  join?: Settings;
  kubelet?: Settings;
  kubeProxy?: Settings;
}

export interface Kind {
  slot: keyof KubeadmSettings;
  versions: string[];
  /** Its top-level keys. kubeadm checks what lies deeper, on the host. */
  keys?: string[];
  /** Fields that garboard sets itself, each with the cure. */
  reserved: Record<string, string>;
}

const KUBEADM = ["kubeadm.k8s.io/v1beta4", "kubeadm.k8s.io/v1beta3"];
const REMOVE = "remove it.";
const NODE_KEYS = ["nodeRegistration", "timeouts"];
const NODE_RESERVED = {
  "nodeRegistration.name": "set `name` on the host.",
  "nodeRegistration.taints": "set `taints` on the group or host.",
  "nodeRegistration.criSocket": REMOVE,
  "nodeRegistration.kubeletExtraArgs.node-ip": "set `nodeAddress` on the host.",
  "nodeRegistration.kubeletExtraArgs.hostname-override": "set `name` on the host.",
  patches: REMOVE,
  skipPhases: REMOVE,
};
const ETCD_MEMBERSHIP = ["name", "data-dir", "force-new-cluster", "initial-advertise-peer-urls"].concat(
  ["", "-state", "-token"].map((suffix) => `initial-cluster${suffix}`),
);

export const KINDS: Record<string, Kind> = {
  ClusterConfiguration: {
    slot: "cluster",
    versions: KUBEADM,
    keys: ["apiServer", "controllerManager", "scheduler", "etcd", "dns", "proxy", "networking"].concat([
      "featureGates",
      "imageRepository",
      "encryptionAlgorithm",
      "certificateValidityPeriod",
    ]),
    reserved: {
      clusterName: "set metadata.name.",
      kubernetesVersion: "set spec.kubernetes or spec.image.",
      controlPlaneEndpoint: "nodes use their own API proxy. Put the name in spec.api.names.",
      certificatesDir: REMOVE,
      caCertificateValidityPeriod: REMOVE,
      "networking.podSubnet": "set spec.network.pods.",
      "networking.serviceSubnet": "set spec.network.services.",
      "networking.dnsDomain": "set spec.network.dnsDomain.",
      "apiServer.extraArgs.secure-port": "set spec.api.port.",
      "apiServer.extraArgs.advertise-address": "set `nodeAddress` on the host.",
      "apiServer.extraArgs.service-cluster-ip-range": "set spec.network.services.",
      "controllerManager.extraArgs.cluster-cidr": "set spec.network.pods.",
      "controllerManager.extraArgs.node-cidr-mask-size": "set spec.network.nodePrefix.",
      "etcd.external": "set spec.etcd.external.",
      "etcd.local.dataDir": "mount the disk at /var/lib/etcd.",
      ...Object.fromEntries(ETCD_MEMBERSHIP.map((name) => [`etcd.local.extraArgs.${name}`, REMOVE])),
    },
  },
  InitConfiguration: {
    slot: "init",
    versions: KUBEADM,
    keys: NODE_KEYS,
    reserved: {
      ...NODE_RESERVED,
      localAPIEndpoint: "set spec.api.port, and `nodeAddress` on the host.",
      bootstrapTokens: REMOVE,
      certificateKey: REMOVE,
    },
  },
  JoinConfiguration: {
    slot: "join",
    versions: KUBEADM,
    keys: NODE_KEYS,
    reserved: { ...NODE_RESERVED, discovery: REMOVE, controlPlane: REMOVE, caCertPath: REMOVE },
  },
  KubeletConfiguration: {
    slot: "kubelet",
    versions: ["kubelet.config.k8s.io/v1beta1"],
    reserved: {
      clusterDomain: "set spec.network.dnsDomain.",
      staticPodPath: REMOVE,
      serverTLSBootstrap: "remove it: kubelets already serve certificates signed by the cluster CA.",
    },
  },
  KubeProxyConfiguration: {
    slot: "kubeProxy",
    versions: ["kubeproxy.config.k8s.io/v1alpha1"],
    reserved: { clusterCIDR: "set spec.network.pods." },
  },
};
