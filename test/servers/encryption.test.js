import { expect, test } from "vitest";
import { onPodNetwork } from "../support/pod-network-rig.js";

// The agent with the real wireguard-go, or the kernel's WireGuard where there is one.

/** `exchange` sends a marker each way in each family, and prints whether it arrived and whether the switch could read it. */
const EXCHANGE = `
  write /etc/passwd root:x:0:0::/:/bin/sh
  # wireguard-go carries a packet in its own time, and may have to shake hands first.
  gets() { [ "$(arrives "$@")" = yes ]; }
  both() { soon gets pb send pa 10.244.2.5 $1 && soon gets pa send pb fd00:1:0:1::5 $1 && echo yes yes; }
  captured() {
    tcpdump -Z root --immediate-mode -Ui to-a -w /tmp/capture 2>/tmp/capturing </dev/null &
    soon grep -q listening /tmp/capturing
    "$@"
    send a 10.0.0.3 the-end; soon grep -aq the-end /tmp/capture
    kill $!; wait $! || true; rm /tmp/capturing
    grep -aq MARKER /tmp/capture && echo readable || echo hidden
  }
  exchange() { echo $(captured both MARKER) $(on pa ip link show eth0 | grep -o 'mtu [0-9]*'); }`;

test("encryption is turned on and off under running pods, and a closed port or a lost device exposes nothing new", async () => {
  const seen = await onPodNetwork(
    [4, 6],
    `${EXCHANGE}
    on a ip route add default via 10.0.0.3
    pass a; pass b
    section off; exchange
    export WIREGUARD_PORT=8473
    pass a
    section one-node; exchange
    on b iptables -A INPUT -p udp --dport 8473 -j DROP; on a iptables -A INPUT -p udp --dport 8473 -j DROP
    section closed-port; pass b 2>&1 | grep -o 'no WireGuard handshake.*[0-9]$'; exchange
    on b iptables -F INPUT; on a iptables -F INPUT
    soon pass a; soon pass b; pass a; pass b
    section on; exchange; cat /data/a/run/garboard/encrypted
    section senders; on b nft list set inet garboard-overlay nodes | grep -c elements || true
    section key; stat -c %a /data/a/run/garboard/wireguard.key
    grep -rlF "$(cat /data/a/run/garboard/wireguard.key)" /tmp /etc /data /var
    on a ip link delete garboard-wg
    section no-device; echo $(captured arrives pb send pa 10.244.2.5 MARKER)
    cp /tmp/nodes/b /tmp/b; echo {} >/tmp/nodes/b; soon pass a
    section no-key; echo $(captured arrives pb send pa 10.244.2.5 MARKER)
    cp /tmp/b /tmp/nodes/b; pass a
    section repaired; exchange
    WIREGUARD_PORT= pass a; WIREGUARD_PORT= pass a; pass b
    section one-node-off; exchange
    unset WIREGUARD_PORT; pass b; pass b
    section off-again; exchange; ls /data/a/run/garboard /data/b/run/garboard | grep -v : | xargs; on b ip -o link | grep -c garboard-wg || true`,
  );
  expect(seen).toEqual({
    off: "yes yes readable mtu 1450",
    "one-node": "yes yes readable mtu 1440",
    "closed-port": "no WireGuard handshake yet with a on UDP port 8473\nyes yes readable mtu 1440",
    on: "yes yes hidden mtu 1440\n8473",
    senders: "0",
    key: "600\n/data/a/run/garboard/wireguard.key",
    "no-device": "no hidden",
    "no-key": "no hidden",
    repaired: "yes yes hidden mtu 1440",
    "one-node-off": "yes yes readable mtu 1450",
    "off-again": "yes yes readable mtu 1450\n\n0",
  });
});

test("new nodes that reach each other over IPv6 never use VXLAN, and a peer may send only from its own ranges", async () => {
  const seen = await onPodNetwork(
    [6, 4],
    `${EXCHANGE}
    export WIREGUARD_PORT=8473
    pass a; pass b; pass a
    section on; exchange; on a bridge fdb show dev garboard0 | grep -c dst || true
    section host; soon gets pb send a 10.244.2.5 && echo yes
    on pa sh -ec 'ip address add 10.244.3.5/32 dev eth0; ip route replace default via 10.244.1.1 src 10.244.3.5'
    forged() { send pa 10.244.2.5; sleep 0.1; }
    section forged; arrives pb forged`,
  );
  expect(seen).toEqual({ on: "yes yes hidden mtu 1420\n0", host: "yes", forged: "no" });
});
