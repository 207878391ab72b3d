import { hasVote } from "../observe/membership.ts";
import type { Steps } from "./graph.ts";
import { type Schedule, servers } from "./schedule.ts";

// The rules by which the steps of one node wait for those of other nodes, or of the cluster. The rules of a rolling
// update are in rolling-update.ts, keepalived's in virtual-ip.ts, and those that only one operation has in its own file.
// test/unit/golden/plans/ shows the graphs that result, and `npm run mutate` checks that each rule shows there.

/** Once these have succeeded, every running control plane has its new settings, and works with them. */
export function controlPlanesAreUpdated(plan: Schedule): Steps {
  const running = servers(plan.running);
  return [
    plan.apiIsUp,
    plan.of(running, "files", "proxy", "copy/kubeadm", "control-plane"),
    running.map(({ update }) => update?.last),
  ];
}

export function orderSystemObjects(plan: Schedule): void {
  // Once the control planes have the new settings, no later plan could tell that these were garboard's to remove.
  plan.hold(plan.of(plan.running, "files")).until(plan.ofCluster("remove-kube-proxy", "remove-coredns"));

  // RBAC comes as early as it can, since watchers and probes wait for it.
  plan.hold(plan.ofCluster("access")).until(plan.apiIsUp);

  // kubeadm makes these from a control plane's own files, and settings are uploaded only once they have worked.
  plan
    .hold(plan.ofCluster("joining", "config", "kube-proxy", "prepare-coredns", "coredns"))
    .until(controlPlanesAreUpdated(plan));

  // CoreDNS is scaled up from the objects that were prepared.
  plan.hold(plan.ofCluster("coredns")).until(plan.ofCluster("prepare-coredns"));

  // A rollout is watched once its new spec is in the API.
  plan.hold(plan.ofCluster("kube-proxy-ready")).until(plan.ofCluster("kube-proxy"));
  plan.hold(plan.ofCluster("coredns-ready")).until(plan.apiIsUp, plan.ofCluster("coredns"));
}

export function orderJoins(plan: Schedule): void {
  const { workers, newServers, etcdHosts } = plan;

  // A new worker's proxy needs an API server to check, and a stale Node is deleted through one.
  const joining = workers.filter(({ isJoining }) => isJoining);
  plan.hold(plan.of(joining, "proxy", "delete-node")).until(plan.apiIsUp);

  // No worker is sent to a new control plane before that serves.
  plan.hold(plan.of(workers, "proxy", "backends")).until(plan.of(newServers, "controllers"));

  // An etcd host has its member running by then, and only its Node is left to register.
  const newEtcdHosts = etcdHosts.filter(({ isJoining }) => isJoining);
  plan.hold(plan.of(newEtcdHosts, "proxy", "delete-node")).until(plan.apiIsUp);

  // A control plane without a member needs one of the etcd hosts to serve. An initial member that is up has a quorum.
  const waiting = etcdHosts.some(({ node }) => hasVote(node)) ? [] : plan.of(plan.starting, "reach-etcd");
  const serving = etcdHosts.map((one) => plan.of([one], "promote", "etcd")[0]);
  plan.hold(waiting).until(waiting.length > 0 && plan.gate("etcd", "wait for any etcd host", serving, 1));

  // `kubeadm join` needs the RBAC for bootstrap tokens, and reads the cluster's settings.
  plan.hold(plan.of(workers, "join")).until(plan.ofCluster("joining", "config"));

  // The watcher lists Nodes, which RBAC must allow first.
  plan.hold(plan.of(plan.nodes, "watcher")).until(plan.ofCluster("access"));
}

export function orderVerification(plan: Schedule): void {
  const { nodes } = plan;

  // The API server's own right to call kubelets comes with the admins'.
  plan.hold(plan.of(nodes, "probes")).until(plan.ofCluster("access"));

  // A check of Services or DNS counts only against the new kube-proxy or CoreDNS.
  plan.hold(plan.of(nodes, "services")).until(plan.ofCluster("kube-proxy", "kube-proxy-ready"));
  plan.hold(plan.of(nodes, "dns")).until(plan.ofCluster("coredns", "coredns-ready"));

  // A first CoreDNS waits for two working nodes, so that its two pods land apart.
  const firstDns = plan.running.length === 0 ? plan.ofCluster("coredns") : [];
  const takingPods = nodes.filter((one) => !plan.etcdHosts.includes(one));
  if (firstDns.length > 0)
    plan.hold(firstDns).until(plan.gate("room", "wait for two nodes", plan.of(takingPods, "services"), 2));
}
