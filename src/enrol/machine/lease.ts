import { waitUntil } from "../../engine/retry.ts";
import type { KubeClient } from "../../kube/client.ts";
import { releaseLease, takeLease } from "../../kube/lease.ts";
import { UPDATE_LEASE } from "../enrolment.ts";

/** Long enough for the API to be away while a control plane restarts its etcd. */
const SECONDS = 300;
const RENEW_EVERY = 20_000;

/** Runs `update` while no other enrolled machine runs its own. */
export async function oneAtATime(
  api: KubeClient,
  holder: string,
  signal: AbortSignal,
  onWaiting: (reason: string) => void,
  update: () => Promise<void>,
): Promise<void> {
  const claim = { name: UPDATE_LEASE, holder, seconds: SECONDS };
  const reported = new Set<string>();
  const waiting = (reason: string): void => {
    if (!reported.has(reason)) onWaiting(reason);
    reported.add(reason);
  };
  const take = async (): Promise<string | undefined> => {
    const other = await takeLease(api, claim);
    return other && `${other} to finish its update`;
  };
  await waitUntil({ signal, waiting, progress() {}, log() {} }, take, 1000);

  let renewal: Promise<unknown> | undefined;
  const timer = setInterval(() => {
    renewal = takeLease(api, claim).catch(() => {});
  }, RENEW_EVERY);
  try {
    await update();
  } finally {
    clearInterval(timer);
    await renewal;
    await releaseLease(api, claim);
  }
}
