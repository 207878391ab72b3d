import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../kube/client.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { Condition, KubeObject } from "../../kube/objects.ts";
import { dig } from "../../os/data.ts";
import { PATH, propertiesOf } from "../names.ts";
import type { ControllerSettings } from "../settings.ts";
import type { ClusterMonitor } from "./cluster-monitor.ts";
import { withTransitionTime } from "./conditions.ts";

/** Writes what this controller sees of each member into its ClusterProfile. */
export async function updateProfiles(
  home: KubeClient,
  members: readonly ClusterMonitor[],
  { name: set }: ControllerSettings,
): Promise<void> {
  for (const profile of await home.list<KubeObject>(PATH.profiles)) {
    const member = members.find(({ id }) => id === profile.metadata.name);
    if (!member || member.isUnknown) continue;
    const { servers, serverName, ca } = member.settings;
    const before = dig(profile, "status", "conditions") as Condition[] | undefined;
    const health = member.connection
      ? { status: "True", reason: "Ready", message: "its API is ready" }
      : { status: "False", reason: "Unreachable", message: member.lastError?.slice(0, 500) ?? "" };
    const cluster = {
      server: `https://${servers[0]}`,
      "tls-server-name": serverName,
      ...(ca && { "certificate-authority-data": base64(ca) }),
    };
    const status = {
      conditions: [withTransitionTime({ type: "ControlPlaneHealthy", ...health }, before)],
      ...(member.version && { version: { kubernetes: member.version } }),
      properties: propertiesOf(member.id, set),
      accessProviders: [{ name: "garboard", cluster }],
    };
    if (Object.entries(status).every(([key, value]) => isDeepStrictEqual(value, dig(profile, "status", key)))) continue;
    await home.patch(`${PATH.profiles}/${member.id}/status`, { status });
  }
}
