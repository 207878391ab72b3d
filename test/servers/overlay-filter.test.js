import { expect, test } from "vitest";
import { onPodNetwork } from "../support/pod-network-rig.js";

/** Has a host or a pod send VXLAN from `local` to `remote`, with a datagram for pb in it that claims to be pa's. */
const TUNNEL = `
  tunnel() {
    on $1 sh -ec 'ip link add forged type vxlan id 1 local $0 remote $1 dstport 8555; ip link set forged up
      ip address add 10.244.1.77/32 dev forged; ip route add 10.244.2.5 dev forged
      ip neighbour add 10.244.2.5 lladdr 02:bb:bb:bb:bb:bb dev forged' $2 $3
    arrives pb send $1 10.244.2.5
    on $1 ip link delete forged
  }`;

test.each([
  [[4, 6], "10.0.0.", "10.244.1.5", "/32"],
  [[6, 4], "fd00::", "fd00:1:0:1::5", "/128"],
])("over the first of the families %j, only nodes get packets to a pod", async (families, net, pa, single) => {
  const attempts = `
    echo stranger $(tunnel c ${net}3 ${net}2)
    echo masqueraded pod $(tunnel pa ${pa} ${net}2)
    echo masqueraded pod at a second address $(tunnel pa ${pa} ${net}22)
    on pb ip address add ${net}1${single} dev lo
    on pb sh -ec 'ip link add forged up type vxlan id 1 local ${net}1 remote ${net}2 dstport 8555
      ip route add 10.244.1.5 dev forged src 10.244.2.5; ip neighbour add 10.244.1.5 lladdr 02:bb:bb:bb:bb:bb dev forged'
    echo pod as a node $(arrives pa send pb 10.244.1.5)
    on pb sh -ec 'ip link delete forged; ip address delete ${net}1${single} dev lo'
    routed() { on c ip route replace $2 via $3 src $1; arrives pb send c $2; on c ip route delete $2; }
    echo routed as a pod $(routed 10.244.1.78 10.244.2.5 10.0.0.2; routed fd00:1:0:1::78 fd00:1:0:2::5 fd00::2)
    echo routed $(routed 10.0.0.3 10.244.2.5 10.0.0.2; routed fd00::3 fd00:1:0:2::5 fd00::2)
    echo routed to a service $(routed 10.0.0.3 10.96.0.9 10.0.0.2)
    echo node port $(arrives pb send c 10.0.0.22)
    echo pod $(arrives pb send pa 10.244.2.5; arrives pb send pa fd00:1:0:2::5)`;
  const seen = await onPodNetwork(
    families,
    `${TUNNEL}
    attempts() { ${attempts}; }
    on b sh -ec 'ip address add 10.0.0.22/24 dev eth0; ip address add fd00::22/64 dev eth0 preferred_lft 0
      for to in 10.96.0.9 10.0.0.22; do iptables -t nat -A PREROUTING -d $to -p udp --dport 9 -j DNAT --to 10.244.2.5; done'
    on c sh -ec 'ip address add 10.244.1.78/32 dev lo; ip address add fd00:1:0:1::78/128 dev lo'
    pass a; ROUTED_FROM= pass b
    section closed; attempts
    section probe
    dropped() { on b awk '$1 == "garboard0:" { print $5 }' /proc/net/dev; }
    before=$(dropped); on c sh -c '. $STEPS/common.sh; set -- dial 2 c udp/${net}2/8555; . $STEPS/ports.sh' >&2; echo $(($(dropped) - before))
    ROUTED_FROM=10.0.0.3/32 pass b
    section routedFrom; attempts
    for name in a b; do on $name nft delete table inet garboard-overlay; done
    section unfiltered; attempts`,
  );
  const outcomes = (forged, routed, service) =>
    [
      ...["stranger", "masqueraded pod", "masqueraded pod at a second address", "pod as a node"].map(
        (who) => `${who} ${forged}`,
      ),
      ...[`routed as a pod ${forged} ${forged}`, `routed ${routed}`, `routed to a service ${service}`],
      ...["node port yes", "pod yes yes"],
    ].join("\n");
  expect(seen).toEqual({
    closed: outcomes("no", "no no", "no"),
    probe: "3",
    routedFrom: outcomes("no", "yes no", "yes"),
    unfiltered: outcomes("yes", "yes yes", "yes"),
  });
});

test("the filter follows the Nodes, needs no API, comes before the device, and returns after a flush", async () => {
  const seen = await onPodNetwork(
    [4],
    `${TUNNEL}
    both() { arrives pb send pa 10.244.2.5; tunnel c 10.0.0.3 10.0.0.2; }
    on a sh -ec 'ip address flush dev eth0; ip address add 10.0.0.11/24 dev eth0; ip address add 10.0.0.1/24 dev eth0
      iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE'
    pass a; mv /tmp/nodes/a /tmp/a; pass b
    section before-joining; both
    mv /tmp/a /tmp/nodes/a; pass b
    section joined; both
    rm -r /tmp/nodes; on b nft delete table inet garboard-overlay; pass b
    section offline; both
    on b sh -ec 'ip link delete garboard0; nft flush ruleset'
    write /usr/local/bin/nft '#!/bin/false'; chmod +x /usr/local/bin/nft
    section without-nft; pass b 2>/dev/null || on b ip link show garboard0 2>&1 || true
    rm /usr/local/bin/nft
    agent b; soon on b sh -c 'ip link show garboard0 | grep UP'
    on b ip link set garboard0 address 02:bb:bb:bb:bb:bb
    section booted; tunnel c 10.0.0.3 10.0.0.2
    on b nft flush ruleset; soon on b nft list table inet garboard-overlay
    section flushed; tunnel c 10.0.0.3 10.0.0.2`,
  );
  expect(seen).toEqual({
    "before-joining": "no\nno",
    joined: "yes\nno",
    offline: "yes\nno",
    "without-nft": 'Device "garboard0" does not exist.',
    booted: "no",
    flushed: "no",
  });
});
