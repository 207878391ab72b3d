import assert from "node:assert/strict";

/** etcd as far as membership goes. Hosts hold `data`, which names a cluster and a member of it. */
export class Etcd {
  clusters = new Map();
  /** The clusters that have ever had a quorum. */
  formed = new Set();
  ids = 0;

  constructor(hosts) {
    this.hosts = hosts;
  }

  hostOf(member) {
    return this.hosts.find(({ peerUrl }) => peerUrl === member.peerUrl);
  }

  runs(member) {
    const host = this.hostOf(member);
    return host.isUp && host.etcdRuns && host.data?.member === member && !host.isRestarting;
  }

  voters(cluster) {
    return cluster.members.filter(({ isLearner }) => !isLearner);
  }

  hasQuorum(cluster) {
    const voters = this.voters(cluster);
    return voters.filter((member) => this.runs(member)).length > voters.length / 2;
  }

  /** The cluster with a quorum. There must never be two. */
  get working() {
    const all = [...this.clusters.values()].filter((cluster) => this.hasQuorum(cluster));
    assert.ok(all.length <= 1, "two clusters have a quorum");
    if (all[0]) this.formed.add(all[0]);
    assert.ok(
      [...this.formed].filter(({ isRestored }) => !isRestored).length <= 1,
      "a second cluster was bootstrapped",
    );
    return all[0];
  }

  isHealthy({ data }) {
    return (
      !!data &&
      data.cluster === this.working &&
      this.voters(data.cluster).includes(data.member) &&
      this.runs(data.member)
    );
  }

  add(cluster, peerUrl, fields) {
    cluster.members.push({ id: `m${++this.ids}`, name: "", peerUrl, clientUrl: "", isLearner: false, ...fields });
  }

  seed(host, source, name, list, token) {
    const key = `${token} ${list}`;
    if (source !== "peers" && !this.clusters.has(key)) {
      this.clusters.set(key, { members: [], isRestored: source === "snapshot" });
      for (const [named, url] of list.split(",").map((entry) => entry.split("=")))
        this.add(this.clusters.get(key), url, { name: named });
    }
    const cluster = source === "peers" ? this.working : this.clusters.get(key);
    const member = cluster.members.find(({ peerUrl }) => peerUrl === host.peerUrl);
    assert.ok(member, `${name} is seeded for a cluster that does not list it`);
    assert.ok(!member.hasRun, `${name} has run, and is given other data under the same id`);
    if (source === "peers") Object.assign(member, { name, clientUrl: host.address, hasRun: true });
    host.data = { cluster, member };
  }

  /** `etcdctl member`. It takes whatever it is asked, so that only garboard's own checks protect the quorum. */
  change([verb, id, , urls]) {
    const cluster = this.working;
    const member = cluster.members.find((other) => other.id === id);
    if (verb === "remove") cluster.members = cluster.members.filter((other) => other !== member);
    if (verb === "promote") member.isLearner = false;
    if (verb === "add") {
      assert.ok(!cluster.members.some(({ isLearner }) => isLearner), "a second learner was added");
      this.add(cluster, urls.replace("--peer-urls=", ""), { isLearner: true });
    }
  }

  survey() {
    return this.working.members
      .flatMap((member) => {
        const { id, name, peerUrl, clientUrl, isLearner } = member;
        const line = `member ${[id, "started", name, peerUrl, clientUrl, isLearner].join(", ")}`;
        return this.runs(member) && !isLearner ? [line, `healthy ${clientUrl}`] : [line];
      })
      .join("\n");
  }
}
