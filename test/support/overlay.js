import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run, start } from "./run.js";

export const NFT = "/opt/garboard/bin/nft";

/**
 * From outside the cluster, sends VXLAN with a datagram for a CoreDNS pod, and routes one to it. Neither may arrive.
 * To show that the packet is well made, the node is then told to take this side for a node. Nodes have their hosts' names.
 */
export async function checkOverlay(lab) {
  const { items } = await lab.get("pods", "--namespace", "kube-system", "--selector", "k8s-app=kube-dns");
  const { spec, status } = items.find((pod) => pod.status.phase === "Running" && !pod.metadata.deletionTimestamp);
  const [node, pod, outside] = [spec.nodeName, status.podIP, lab.network.gateway];
  const inPod = (command) =>
    lab.sh(
      node,
      `for pid in $(pgrep -x coredns); do
        nsenter -t $pid -n ip -o address | grep -qF " $1/" && exec nsenter -t $pid -n ${NFT} "$2"
      done; exit 1`,
      pod,
      command,
    );
  const tunnel = await lab.sh(node, "ip -details link show garboard0");
  const [mac, port] = [/link\/ether (\S+)/, /dstport (\d+)/].map((field) => field.exec(tunnel)[1]);
  const forged = `ip link add forged up type vxlan id 1 remote $1 dstport ${port}; trap 'ip link delete forged' EXIT
    ip address add ${pod.replace(/\d+$/, "250")}/32 dev forged; ip route add $2 dev forged
    ip neighbour add $2 lladdr ${mac} dev forged`;
  const routed = `ip route add $2 via $1; trap 'ip route delete $2' EXIT`;
  const arrives = async (way) => {
    await inPod("add table ip seen { chain input { type filter hook input priority 0; udp dport 9 counter; }; }");
    const script = `${way}; for _ in 1 2 3; do echo forged >/dev/udp/$2/9; sleep 0.05; done`;
    await run(lab.network.inside("bash", "-ec", script, "bash", lab.address(node), pod));
    const [, count] = /packets (\d+)/.exec(await inPod("list table ip seen"));
    await inPod("delete table ip seen");
    return count !== "0";
  };
  assert.equal(await arrives(forged), false, "VXLAN from outside reached a pod");
  assert.equal(await arrives(routed), false, "a routed packet reached a pod");

  const admit = `PATH=$PATH:/opt/garboard/bin; ${NFT} $1 element inet garboard-overlay nodes { $2 }; iptables $3 INPUT -s $2 -j ACCEPT`;
  await lab.sh(node, admit, "add", outside, "-I");
  // firewalld has a table of its own, which would refuse the packet first.
  const hasFirewalld = (await lab.attempt(node, "systemctl is-active firewalld")).status === 0;
  const isWellMade = hasFirewalld || (await arrives(forged));
  await lab.sh(node, admit, "delete", outside, "-D");
  assert.ok(isWellMade, "the forged packet does not arrive even from an admitted address");
}

/** Has one of checkWorkload's pods fetch a marker from another. Resolves to whether a capture between them holds it. */
export async function isReadableOnTheWire(lab, from, to) {
  const [marker, end, file] = [randomUUID(), randomUUID(), join(lab.folder, "capture")];
  const address = lab.address(from.node);
  await to.sh(`echo ${marker} >/www/marker`);
  const link = ["-i", `host${address.split(".")[3]}`, "udp"];
  const capture = start(lab.network.inside("tcpdump", "-Z", "root", "--immediate-mode", "-U", "-w", file, ...link));
  try {
    await capture.until(/listening/);
    assert.equal(await from.sh(`timeout 10 wget -qO- ${to.url}/marker`), marker);
    // Once this is in the file, so is all that came before.
    while (!(await readFile(file)).includes(end)) {
      assert.equal(capture.child.exitCode, null);
      await run(lab.network.inside("bash", "-c", 'echo "$0" >/dev/udp/$1/9', end, address));
      await sleep(50);
    }
    return (await readFile(file)).includes(marker);
  } finally {
    capture.child.kill();
    await capture.done;
  }
}
