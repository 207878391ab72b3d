import type { KubeClient } from "../../kube/client.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { CORE, tokenSecretOf } from "../names.ts";
import { secretValue } from "../settings.ts";
import { claimsOf, requestToken } from "../tokens.ts";
import type { ClusterMonitor } from "./cluster-monitor.ts";

/** One controller's token for another cluster. */
export class RenewingToken {
  value: string | undefined;
  private readonly home: KubeClient;
  private readonly path: string;
  /** An API server may grant less time than is asked for. */
  private notBefore = 0;

  constructor(home: KubeClient, cluster: string) {
    this.home = home;
    this.path = `${CORE}/secrets/${tokenSecretOf(cluster)}`;
  }

  /** Reads it from its Secret, where `garboard apply` may have replaced it. */
  async read(): Promise<void> {
    this.value = secretValue(await this.home.get<KubeObject>(this.path), "token");
  }

  async renew(cluster: ClusterMonitor, controller: string, seconds: number): Promise<void> {
    const now = Date.now();
    if (!cluster.connection || now < this.notBefore || claimsOf(this.value).expires - now > seconds * 500) return;
    const token = await requestToken(cluster.api, controller, seconds);
    await this.home.patch(this.path, { data: { token: base64(token) } });
    this.value = token;
    this.notBefore = now + Math.max(60_000, (claimsOf(token).expires - now) / 2);
  }
}
