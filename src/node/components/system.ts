import { dig } from "../../os/data.ts";
import { asset } from "../../os/files.ts";
import { everywhere, type NodeService } from "../component.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput, SCRIPTS } from "../input.ts";
import { kubeProxyConfiguration } from "../kubeadm.ts";
import { networkServiceFiles } from "../network-services.ts";
import { moduleFiles, moduleLoader } from "../selinux.ts";
import { HUGE_PAGE_SIZES, requiredSysctls } from "../system.ts";

const CONNTRACK_MAX = "net.netfilter.nf_conntrack_max";

/** The hostname, /etc/hosts, kernel modules, sysctls, huge pages, and what the host's network services leave alone. */
export const system: NodeService<"system"> = {
  name: "system",
  unit: "garboard-system",
  label: "host settings",
  title: "apply host settings",
  stage: "host",
  impact: "verify",
  runsOn: everywhere,
  files: (input) => [...systemFiles(input), ...moduleFiles(input)],
  definition: (input) => ({
    description: "Host settings for Kubernetes",
    after: ["systemd-sysctl.service", "cloud-init.service", "cloud-init-network.service"],
    service: [
      "Type=oneshot",
      "RemainAfterExit=yes",
      `ExecStart=/bin/sh ${SCRIPTS}/system.sh apply`,
      moduleLoader(input),
    ],
  }),
};

/** By kube-proxy's own formula, so that the two agree where it has been given a size too. */
function conntrackSize(input: NodeInput): Record<string, string> {
  if (input.profile.container || input.status.kubeProxySizesConntrack) return {};
  const { conntrack } = kubeProxyConfiguration(input);
  const perCore = Number(dig(conntrack, "maxPerCore"));
  const [least, each] = perCore > 0 ? [Number(dig(conntrack, "min") ?? 131_072), perCore] : [131_072, 32_768];
  return { [CONNTRACK_MAX]: String(Math.max(least, each * input.profile.cpus)) };
}

function systemFiles(input: NodeInput): NodeFile[] {
  const { cluster, node, settings, controlPlanes } = input;
  const sysctls = Object.entries({ ...conntrackSize(input), ...requiredSysctls(cluster), ...settings.sysctls });
  const hugePages = (["2Mi", "1Gi"] as const).flatMap((size) =>
    settings.hugePages[size] ? [`${HUGE_PAGE_SIZES[size]} ${settings.hugePages[size]}`] : [],
  );
  const named = [node, ...controlPlanes.filter(({ name }) => name !== node.name)];
  const vxlan = cluster.spec.network.plugin === "vxlan";

  return [
    file("/etc/hostname", lines(node.name), 0o644),
    file(`${CONFIG}/hostname`, lines(node.name), 0o644, "system"),
    file(`${CONFIG}/hosts`, lines(...named.map((host) => `${host.nodeAddress} ${host.name}`)), 0o644, "system"),
    file(
      "/etc/modules-load.d/garboard.conf",
      lines("overlay", "br_netfilter", "nf_conntrack", vxlan && "vxlan"),
      0o644,
      "system",
    ),
    file(
      "/etc/sysctl.d/99-zz-garboard.conf",
      lines(...sysctls.map(([key, value]) => `${key} = ${value.trim().replace(/\s+/g, " ")}`)),
      0o644,
      "system",
    ),
    // The kubelet counts huge pages only when it starts.
    ...(hugePages.length > 0 ? [file(`${CONFIG}/huge-pages`, lines(...hugePages), 0o644, "system", "kubelet")] : []),
    ...networkServiceFiles(input),
    file(`${SCRIPTS}/system.sh`, asset("node/system.sh"), 0o755, "system"),
  ];
}
