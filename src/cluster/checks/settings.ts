import type { Problem } from "../../errors.ts";
import type { Installation } from "../../host/facts.ts";
import type { NodeInput } from "../../node/input.ts";
import { KUBELET_DOCUMENTS, meaning } from "../../node/installed.ts";
import { kubeletConfiguration } from "../../node/kubeadm.ts";
import { isRecord } from "../../os/data.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { placeOf, valuesAt } from "../../spec/kubeadm-documents.ts";
import { settingName } from "../../spec/kubeadm-rules.ts";
import type { Status } from "../../spec/status.ts";

// Settings in the kubeadm documents that a new cluster may choose, and a running one cannot change.

const BREAKS_PODS = "running pods would break";

function kubeletFlag(name: string, harm: string, usual = ""): [string, string, string][] {
  return ["init", "join"].map((slot) => [`${slot}.nodeRegistration.kubeletExtraArgs.${name}`, harm, usual]);
}

/** Each with what a change would do, and its default. */
const FIXED: [path: string, harm: string, usual: string][] = [
  ["kubelet.cgroupsPerQOS", BREAKS_PODS, "true"],
  ["kubelet.cgroupRoot", BREAKS_PODS, ""],
  ["kubelet.providerID", "a Node keeps its first one", ""],
  ...kubeletFlag("cgroups-per-qos", BREAKS_PODS, "true"),
  ...kubeletFlag("cgroup-root", BREAKS_PODS),
  ...kubeletFlag("root-dir", "running pods would lose their volumes", "/var/lib/kubelet"),
  ["cluster.apiServer.extraArgs.etcd-prefix", "every object would vanish", "/registry"],
  ["cluster.etcd.local.extraArgs.wal-dir", "etcd would lose its log", ""],
];

/** A node also gets other settings from its group or its host, or by moving to another group. */
export function guardNodeKubelet(input: NodeInput, { texts }: Installation): Problem[] {
  const installed = meaning(texts[KUBELET_DOCUMENTS] ?? "")?.[2];
  if (!isRecord(installed)) return [];
  const { node, settings } = input;
  const both = [installed, kubeletConfiguration(input)];
  const fixed: typeof FIXED = [...FIXED, ["kubelet.cgroupDriver", BREAKS_PODS, "systemd"]];
  return fixed.flatMap(([path, harm, usual]) => {
    const [before, after] = both.map((kubelet) => valuesAt({ kubelet }, path).at(-1) ?? usual);
    if (before === after) return [];
    const cure = before === usual ? "Take it out" : `Set it back to ${before}`;
    return {
      message: `${node.name}: ${settingName(path)} cannot change once a node has joined`,
      hint: `${harm}. ${cure}, or remove the host and add it again.`,
      at: placeOf({ kubelet: settings.kubelet ?? {} }, path),
    };
  });
}

const ISSUER = "cluster.apiServer.extraArgs.service-account-issuer";

/** kube-proxy clears the rules of its earlier mode, except between these two, which share their chains. */
function guardProxyMode(was: Cluster, now: Cluster, status: Status): Problem[] {
  const [before, after] = [was, now].map(
    ({ kubeadm }) => (kubeadm.kubeProxy?.mode ?? status.adopted?.kubeadm.kubeProxy?.mode) || "iptables",
  );
  if (before === after || [before, after].includes("nftables")) return [];
  return [
    {
      message: `kube-proxy cannot go straight from ${before} to ${after}, since the old rules would stay in force`,
      hint: `apply \`mode: nftables\` first, which clears them, and then \`mode: ${after}\`.`,
      at: placeOf(now.kubeadm, "kubeProxy.mode"),
    },
  ];
}

export function guardSettings(was: Cluster, now: Cluster, status: Status): Problem[] {
  // There the file may be catching up with what the nodes have, and the take-over compares with that.
  if (status.adopted) return guardProxyMode(was, now, status);
  const both = (path: string): string[][] => [valuesAt(was.kubeadm, path), valuesAt(now.kubeadm, path)];
  const problem = (path: string, message: string, hint: string): Problem => ({
    message: `${settingName(path)} ${message}`,
    hint,
    at: placeOf(now.kubeadm, path),
  });
  const problems = FIXED.flatMap(([path, harm, usual]) => {
    const [before, after] = both(path).map((values) => values.at(-1) ?? usual);
    const cure = before === usual ? "Take it out" : `Set it back to ${before}`;
    return before === after ? [] : problem(path, "cannot change once a cluster exists", `${harm}. ${cure}.`);
  });

  for (const [path] of kubeletFlag("node-labels", "")) {
    const [before = [], after = []] = both(path).map((values) => values.flatMap((value) => value.split(",")));
    if (after.every((label) => before.includes(label))) continue;
    problems.push(problem(path, "counts only when a Node is first made", "set `labels` on the group or host."));
  }

  const usual = [`https://kubernetes.default.svc.${now.spec.network.dnsDomain}`];
  const [before = [], after = []] = both(ISSUER).map((values) => (values.length > 0 ? values : usual));
  if (!after.some((issuer) => before.includes(issuer))) {
    const hint = `list the flag twice, for the new issuer and for ${before[0]}. Take the old one out once its tokens are renewed.`;
    problems.push(problem(ISSUER, "would change at once, and every pod's token would be refused", hint));
  }
  return [...problems, ...guardProxyMode(was, now, status)];
}
