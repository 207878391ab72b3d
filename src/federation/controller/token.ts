import type { KubeClient } from "../../kube/client.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { acceptedSigners, signerOf } from "../../kube/tokens.ts";
import { CORE, tokenSecretOf } from "../names.ts";
import { secretValue } from "../settings.ts";
import { claimsOf, requestToken } from "../tokens.ts";
import type { ClusterMonitor } from "./cluster-monitor.ts";

/** `keys rotate` waits several times as long before it drops a key. */
const LOOK_EVERY = 20_000;

/** One controller's token for another cluster. */
export class RenewingToken {
  value: string | undefined;
  private readonly home: KubeClient;
  private readonly path: string;
  /** An API server may grant less time than is asked for. */
  private notBefore = 0;
  private nextLook = 0;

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
    if (!cluster.connection) return;
    const isDue = now >= this.notBefore && claimsOf(this.value).expires - now <= seconds * 500;
    if (!isDue && !(await this.mayHaveNewKey(cluster, now))) return;
    const token = await requestToken(cluster.api, controller, seconds);
    if (!isDue && signerOf(token) === signerOf(this.value)) return;
    await this.home.patch(this.path, { data: { token: base64(token) } });
    this.value = token;
    this.notBefore = now + Math.max(60_000, (claimsOf(token).expires - now) / 2);
  }

  /** A cluster that is replacing its key accepts two for a while. Only a new token shows which of them signs. */
  private async mayHaveNewKey(cluster: ClusterMonitor, now: number): Promise<boolean> {
    if (now < this.nextLook) return false;
    this.nextLook = now + LOOK_EVERY;
    return ((await acceptedSigners(cluster.api))?.length ?? 0) > 1;
  }
}
