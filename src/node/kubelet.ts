import { toYaml } from "../kube/yaml.ts";
import { overlap } from "../spec/addresses.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { releaseOf } from "../spec/releases.ts";
import type { Taint } from "../spec/schema.ts";
import { CONFIG, file, type HostProfile, lines, type NodeFile, type NodeInput } from "./input.ts";
import { chosenKubeletSettings, joinDocument, kubeletDocuments } from "./kubeadm.ts";
import { unitFile } from "./units.ts";

/** The label of a Node that joined from a bundle. Its value is the group. */
export const ENROLLED = "garboard/enrolled";

const OWN_RESOLVER = `${CONFIG}/resolv.conf`;

/** The resolver file for pods, if the host has one that works there. On loopback, CoreDNS would ask itself. */
export function resolverFile({ nameservers, upstreamNameservers }: HostProfile): string | undefined {
  const usable = (servers: string[]): boolean =>
    servers.length > 0 && !servers.some((server) => server === "::1" || overlap("127.0.0.0/8", server));
  if (usable(nameservers)) return "/etc/resolv.conf";
  return usable(upstreamNameservers) ? "/run/systemd/resolve/resolv.conf" : undefined;
}

export function formatTaint({ key, value, effect }: Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}

/** What this host needs that others may not. Whatever the image or the file sets is left as it is. */
function hostSettings(input: NodeInput): Settings {
  const { profile, variant } = input;
  const settings: Settings = { resolvConf: resolverFile(profile) ?? OWN_RESOLVER };
  if (profile.cgroup.version === 1 && releaseOf(variant.kubernetes).refusesCgroupV1) settings.failCgroupV1 = false;
  // Nobody can hand it a serving certificate, so it asks the cluster. An adopted cluster does not check them.
  if (input.enrolledIn && input.node.role === "worker" && !input.status.adopted) settings.serverTLSBootstrap = true;
  if (input.settings.providerId) settings.providerID = input.settings.providerId;
  if (profile.container) {
    // It sees the swap and the disk of the machine around it, and can do nothing about either.
    settings.failSwapOn = false;
    settings.evictionHard = { "memory.available": "100Mi", "nodefs.available": "1Gi", "imagefs.available": "1Gi" };
    settings.imageGCHighThresholdPercent = 100;
  }
  const chosen = chosenKubeletSettings(input);
  return Object.fromEntries(Object.entries(settings).filter(([key]) => !(key in chosen)));
}

export function turnsSwapOff(input: NodeInput): boolean {
  return !input.profile.container && chosenKubeletSettings(input).failSwapOn !== false;
}

export function kubeletFiles(input: NodeInput): NodeFile[] {
  const { node, settings, profile } = input;
  const taints = settings.taints.map(formatTaint).join(",");
  const start = [
    "/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf",
    "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
    "$KUBELET_KUBEADM_ARGS $KUBELET_REGISTRATION_ARGS $KUBELET_EXTRA_ARGS",
  ].join(" ");
  const dropIn = lines(
    "[Service]",
    "EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env",
    `EnvironmentFile=-${CONFIG}/registration.env`,
    "EnvironmentFile=-/etc/default/kubelet",
    "ExecStart=",
    `ExecStart=${start}`,
  );
  const registration = [
    taints && `--register-with-taints=${taints}`,
    input.enrolledIn && `--node-labels=${ENROLLED}=${input.enrolledIn}`,
  ];

  return [
    file(`${CONFIG}/kubelet.yaml`, kubeletDocuments(input), 0o600, "kubelet"),
    file(`${CONFIG}/patches/kubeletconfiguration+merge.yaml`, toYaml(hostSettings(input)), 0o644, "kubelet"),
    // Read only when the Node is first made, so that no pod lands on it before its taints do.
    file(
      `${CONFIG}/registration.env`,
      lines(`KUBELET_REGISTRATION_ARGS=${registration.filter(Boolean).join(" ")}`),
      0o644,
    ),
    ...(node.role === "worker" ? [file(`${CONFIG}/join.yaml`, joinDocument(input), 0o600)] : []),
    // CoreDNS does not start without a server to forward to. This one refuses at once, and nothing leaves the host.
    ...(resolverFile(profile) ? [] : [file(OWN_RESOLVER, lines(`nameserver ${node.nodeAddress}`), 0o644)]),
    // Under the name that the Kubernetes packages use, so that it also replaces theirs.
    file("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", dropIn, 0o600, "kubelet"),
    unitFile("kubelet", {
      description: "kubelet",
      after: ["containerd.service", "garboard-proxy.service", "swap.target"],
      service: [
        // At every start, which covers fstab, swap units and zram without editing any of them.
        turnsSwapOff(input) && "ExecStartPre=/bin/sh -c 'swapoff -a'",
        "ExecStart=/usr/local/bin/kubelet",
      ],
    }),
  ];
}
