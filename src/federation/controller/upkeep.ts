import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../kube/client.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { Condition, KubeObject } from "../../kube/objects.ts";
import { dig } from "../../os/data.ts";
import { CORE, PATH, propertiesOf, tokenSecretOf } from "../names.ts";
import { type Settings, secretValue } from "../settings.ts";
import { claimsOf, requestToken } from "../tokens.ts";
import { dated } from "./conditions.ts";
import type { Site } from "./site.ts";

// What every controller does in its own cluster, whether it is active or not.

/** One controller's token for another cluster. */
export class Token {
  value: string | undefined;
  private readonly home: KubeClient;
  private readonly path: string;
  /** An API server may grant less time than is asked for. */
  private notBefore = 0;

  constructor(home: KubeClient, site: string) {
    this.home = home;
    this.path = `${CORE}/secrets/${tokenSecretOf(site)}`;
  }

  /** `apply` may have replaced it. */
  async read(): Promise<void> {
    this.value = secretValue(await this.home.get<KubeObject>(this.path), "token");
  }

  async renew(site: Site, controller: string, seconds: number): Promise<void> {
    const now = Date.now();
    if (!site.contact || now < this.notBefore || claimsOf(this.value).expires - now > seconds * 500) return;
    const token = await requestToken(site.api, controller, seconds);
    await this.home.patch(this.path, { data: { token: base64(token) } });
    this.value = token;
    this.notBefore = now + Math.max(60_000, (claimsOf(token).expires - now) / 2);
  }
}

/** Writes what this controller sees of each member into its ClusterProfile. */
export async function updateProfiles(
  home: KubeClient,
  members: readonly Site[],
  { name: set }: Settings,
): Promise<void> {
  for (const profile of await home.list<KubeObject>(PATH.profiles)) {
    const site = members.find(({ id }) => id === profile.metadata.name);
    if (!site || site.isUnknown) continue;
    const { servers, serverName, ca } = site.settings;
    const before = dig(profile, "status", "conditions") as Condition[] | undefined;
    const health = site.contact
      ? { status: "True", reason: "Ready", message: "its API is ready" }
      : { status: "False", reason: "Unreachable", message: site.trouble?.slice(0, 500) ?? "" };
    const cluster = {
      server: `https://${servers[0]}`,
      "tls-server-name": serverName,
      ...(ca && { "certificate-authority-data": base64(ca) }),
    };
    const status = {
      conditions: [dated({ type: "ControlPlaneHealthy", ...health }, before)],
      ...(site.version && { version: { kubernetes: site.version } }),
      properties: propertiesOf(site.id, set),
      accessProviders: [{ name: "garboard", cluster }],
    };
    if (Object.entries(status).every(([key, value]) => isDeepStrictEqual(value, dig(profile, "status", key)))) continue;
    await home.patch(`${PATH.profiles}/${site.id}/status`, { status });
  }
}
