import { waitUntil } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { hasCode, messageOf } from "../../errors.ts";
import type { Action } from "../../host/actions.ts";
import { parseSurvey } from "../../host/etcd.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { STATIC_PODS } from "../../spec/overrides.ts";
import { runsApiServer } from "../../spec/roles.ts";
import type { HostRecord } from "../../state/state.ts";
import { leadsTo } from "../observe/etcd-members.ts";
import { isMemberOf } from "../observe/membership.ts";
import { type ClusterStep, hostStep, onAny, type Runtime, scriptStep } from "./runtime.ts";

// Steps that reboot a node, and wait until it is back.

/** Firmware on a large server can take a quarter of an hour. */
const BACK_WITHIN = 20 * 60_000;

export interface Rebooting {
  host: HostRecord;
  cluster: Cluster;
  /** Those of our hosts that run an API server. */
  controlPlanes: HostRecord[];
  /** Those of our hosts that have an etcd member. */
  members: HostRecord[];
  /** The boot that is to end. */
  boot: string;
  /** For machines that nothing else would start again. */
  powerOn(control: StepControl): Promise<void>;
}

/** In the order in which they start. On a control plane without a member, `etcd` says that it reaches none. */
export async function componentsDown(
  host: HostRecord,
  cluster: Cluster,
  perform: (action: Action) => Promise<string>,
): Promise<string[]> {
  const output = await perform({ script: "health", args: [host.nodeAddress, String(cluster.spec.api.port)] });
  const expected = STATIC_PODS.filter((name) => name === "etcd" || runsApiServer(host));
  return expected.filter((name) => !output.includes(`healthy ${name}\n`));
}

/** Why the cluster cannot do without this control plane or etcd member now, if it cannot. */
async function whyNeeded(runtime: Runtime, node: Rebooting, control: StepControl): Promise<string | undefined> {
  const { host, cluster, controlPlanes } = node;
  const isOther = ({ name }: HostRecord): boolean => name !== host.name;
  if (!node.members.every(isOther)) {
    const asked = cluster.spec.etcd?.external ? controlPlanes : [host, ...node.members.filter(isOther)];
    const survey = { script: "members", args: ["survey"] };
    const members = parseSurvey(await onAny(asked, (one) => runtime.perform(one, survey, control)));
    const voters = members.filter(({ isLearner }) => !isLearner);
    const rest = voters.filter((member) => !isMemberOf(host)(member) && !leadsTo(member.clientUrl, host));
    // One or two members have none to spare, so all that can be asked is that the other is well.
    const needed = Math.min(rest.length, Math.floor(voters.length / 2) + 1);
    if (rest.filter(({ isHealthy }) => isHealthy).length < needed) return "etcd to have quorum without it";
  }
  const others = runsApiServer(host) ? controlPlanes.filter(isOther) : [];
  for (const other of others) {
    const down = await componentsDown(other, cluster, (action) => runtime.perform(other, action, control)).catch(
      (error: unknown) => (hasCode(error, "unreachable") ? STATIC_PODS : Promise.reject(error)),
    );
    if (!down.includes("kube-apiserver")) return undefined;
  }
  return others.length > 0 ? "another API server" : undefined;
}

export function awaitSpare(node: Rebooting, name: "spare" | "still-spare"): ClusterStep {
  return hostStep(node.host, name, "see that it can be spared", (runtime, control) =>
    waitUntil(control, () => whyNeeded(runtime, node, control), 1000),
  );
}

/** etcd does this by itself only once its clients have gone, which a shutdown may not wait for. */
export function handOverLead(host: HostRecord): ClusterStep {
  return scriptStep(host, "stand-down", "have another member lead", { script: "stand-down", args: ["lead"] });
}

export function rebootHost({ host, boot, powerOn }: Rebooting): ClusterStep {
  const step = hostStep(host, "reboot", "reboot", (runtime, control) =>
    waitUntil(
      control,
      async () => {
        try {
          const stage = (await runtime.perform(host, { script: "reboot", args: [boot] }, control)).trim();
          if (stage === "up") return undefined;
          return stage === "starting" ? "its kubelet" : "it to go down";
        } catch (error) {
          // While a system stops, sudo and the script itself can fail in any way.
          const isRefusal = hasCode(error, "command-failed") && messageOf(error).includes("refused to reboot");
          if (isRefusal || !hasCode(error, "unreachable", "login-failed", "refused", "command-failed")) throw error;
          await powerOn(control);
          return hasCode(error, "login-failed") ? `a login: ${messageOf(error)}` : "it to come back";
        }
      },
      1000,
    ),
  );
  return { ...step, deadline: BACK_WITHIN };
}

export function awaitComponents({ host, cluster }: Rebooting): ClusterStep {
  const title = `see its ${runsApiServer(host) ? "control plane" : "etcd"} healthy`;
  return hostStep(host, "components", title, (runtime, control) => {
    const perform = (action: Action): Promise<string> => runtime.perform(host, action, control);
    return waitUntil(control, async () => (await componentsDown(host, cluster, perform))[0], 1000);
  });
}
