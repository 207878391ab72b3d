import { readFile } from "node:fs/promises";
import type { ReachableNode } from "../../cluster/observe/world.ts";
import { KUBELET_CLIENT } from "../../cluster/plan/node/certificates.ts";
import { isMovable } from "../../cluster/steps/evict.ts";
import { podsOn } from "../../cluster/steps/remove.ts";
import type { Runtime } from "../../cluster/steps/runtime.ts";
import { gatherFacts } from "../../host/actions.ts";
import type { Facts } from "../../host/facts.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type NodeObject, nodePath, type Pod } from "../../kube/objects.ts";
import { questionsFor } from "../../node/system.ts";
import { ifExists } from "../../os/files.ts";
import { inspect } from "../../pki/certificates.ts";
import { holdsKeys } from "../../spec/roles.ts";
import type { Bundle } from "./bundle.ts";
import { thisMachine } from "./runtime.ts";

/** Where a kubelet keeps the serving certificate that it has requested. */
export const SERVING_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-server-current.pem";

/** What the cluster has under the machine's name. */
export interface Registration {
  live: NodeObject | undefined;
  /** The pods that draining it would move. */
  pods: Pod[];
  /** For a machine with a firewall, once it may list them. */
  nodes?: NodeObject[] | undefined;
}

export async function observeMachine({ cluster, group, keys }: Bundle, signal: AbortSignal): Promise<Facts> {
  const questions = questionsFor(cluster, group);
  const facts = await gatherFacts(thisMachine(), questions, signal);
  // The planner looks only at a worker's client certificate. If the kubelet has renewed that one alone since the CA
  // changed, it is reported as missing, so that the kubelet requests both again.
  const serving = inspect(await ifExists(readFile(SERVING_CERTIFICATE, "utf8")));
  if (!holdsKeys(group) && serving?.signedBy(keys.ca.cert) === false)
    delete facts.installation?.certificates[KUBELET_CLIENT];
  return facts;
}

/** Seconds that this machine's clock is ahead of the API server's; the least that the measurement allows. */
export async function clockSkew(api: KubeClient, signal: AbortSignal): Promise<number> {
  const asked = Math.floor(Date.now() / 1000);
  const { headers } = (await api.stream({ method: "GET", path: "/version" }, signal)).resume();
  const [server, answered] = [Date.parse(headers.date ?? "") / 1000, Math.floor(Date.now() / 1000)];
  return Math.max(0, asked - server) + Math.min(0, answered - server);
}

/** `api` has the bundle's token, which may read any Node but no pod. */
export async function observeRegistration(
  api: KubeClient,
  runtime: Runtime,
  { name, facts }: ReachableNode,
): Promise<Registration> {
  const live = await api.get<NodeObject>(nodePath(name));
  const list = async (): Promise<Pod[]> => (await podsOn(await runtime.api(), name)).filter(isMovable);
  const listNodes = async (): Promise<NodeObject[]> => (await runtime.api()).list<NodeObject>("/api/v1/nodes");
  const nodes = facts.firewall && (await listNodes().catch(() => undefined));
  // The plan only counts them, so a kubelet whose certificate is missing or expired can do without.
  return { live, nodes, pods: live ? await list().catch(() => []) : [] };
}
