import type { KubeObject } from "../../../kube/objects.ts";
import {
  binding,
  CONFIG_FLAG,
  CONFIG_MOUNT,
  CONFIG_VOLUME,
  controllerAccount,
  ON_CONTROL_PLANES,
  providerImage,
  READ,
  rule,
  type Setting,
  UNPRIVILEGED,
  workload,
} from "./common.ts";

const NAME = "openstack-cloud-controller-manager";

/**
 * Runs only the controller for Services. garboard names, addresses and removes nodes itself, so kubelets need no
 * `--cloud-provider`, and no node waits for this image.
 */
export function cloudController({ clusterName, kubernetes, config }: Setting): KubeObject[] {
  const rules = [
    rule("", ["nodes"], READ),
    rule("", ["services"], [...READ, "patch", "update"]),
    rule("", ["services/status"], ["patch", "update"]),
  ];
  const container = {
    name: NAME,
    image: providerImage(NAME, kubernetes),
    command: [`/bin/${NAME}`],
    args: [
      "--cloud-provider=openstack",
      CONFIG_FLAG,
      `--cluster-name=${clusterName}`,
      "--controllers=service",
      `--leader-elect-resource-name=${NAME}`,
      "--bind-address=127.0.0.1",
    ],
    resources: { requests: { cpu: "50m", memory: "64Mi" } },
    securityContext: { ...UNPRIVILEGED, runAsUser: 1001 },
    volumeMounts: [CONFIG_MOUNT],
  };
  return [
    ...controllerAccount(NAME, rules, [NAME]),
    // It does not start unless it can read how the API server authenticates clients.
    binding(NAME, "Role", "extension-apiserver-authentication-reader", `${NAME}:authentication`),
    workload("DaemonSet", NAME, config, { ...ON_CONTROL_PLANES, containers: [container], volumes: [CONFIG_VOLUME] }),
  ];
}
