import { onBareHost } from "./bare-host.js";
import { succeeded } from "./run.js";

// The agent's pod network on the real kernel, with network namespaces for hosts and pods. The nodes a and b and the
// stranger c share a switch, at .1, .2 and .3. The pods pa and pb are at .5 of their nodes' ranges.

/** One pass of the reconcilers. The files in /tmp/nodes are the Nodes, and without that folder there is no API. */
const PASS = `
  import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
  const { readSettings } = await import("/garboard/dist/agent/settings.js");
  const { firewall } = await import("/garboard/dist/agent/firewall.js");
  const { overlay } = await import("/garboard/dist/agent/overlay.js");
  const settings = readSettings(process.env);
  const nodeOf = (name) => {
    const n = " ab".indexOf(name);
    const podCIDRs = settings.families.map(({ version }) => (version === 4 ? "10.244.N.0/24" : "fd00:1:0:N::/64").replace("N", n));
    const addresses = ["10.0.0." + n, "fd00::" + n].map((address) => ({ type: "InternalIP", address }));
    const annotations = JSON.parse(readFileSync("/tmp/nodes/" + name, "utf8"));
    return { metadata: { name, uid: name.repeat(12), annotations }, spec: { podCIDRs }, status: { addresses } };
  };
  const read = ({ keep }) => (existsSync("/tmp/nodes") ? readdirSync("/tmp/nodes").map(nodeOf).map(keep) : undefined);
  const patch = async (path, { metadata }) => writeFileSync("/tmp/nodes/" + path.split("/").pop(), JSON.stringify(metadata.annotations));
  const context = { settings, read, api: { kubelet: { patch } }, log: console.error, again() {} };
  for (const reconciler of [firewall, overlay]) await reconciler.reconcile(context);`;

/**
 * Runs a script, and returns its output by `section`. It has `on HOST COMMAND...`, `pass NODE`, `agent NODE`,
 * `soon COMMAND...`, and `arrives POD COMMAND...`, which prints whether the command brought that pod a datagram.
 */
export async function onPodNetwork(families, script) {
  const list = (four, six) => families.map((version) => (version === 4 ? four : six));
  const [first, second] = list("10.0.0.$n", "fd00::$n");
  const output = await onBareHost(`
    cat >/tmp/pass.mjs <<'END'\n${PASS}\nEND
    on() { where=$1; shift; nsenter --net=/run/netns/$where "$@" </dev/null; }
    # Each node has a /run/garboard and a /run/wireguard of its own.
    node_on() {
      name=$1 n=$([ $1 = a ] && echo 1 || echo 2)
      shift
      NODE_NAME=$name NODE_ROLE=worker NODE_ADDRESS=${first} SECOND_ADDRESS=${second} API_PROXY_PORT=1 NETWORK_PLUGIN=vxlan \\
        VXLAN_PORT=8555 POD_RANGE=${list("10.244.0.0/16", "fd00:1::/56")} SERVICE_RANGE=${list("10.96.0.0/12", "fd00:2::/112")} \\
        on $name unshare --mount sh -ec 'for own in /run/garboard /run/wireguard; do
          mkdir -p $own /data/$0$own; mount --bind /data/$0$own $own; done; exec /garboard/node "$@"' $name "$@"
    }
    pass() { node_on $1 /tmp/pass.mjs; }
    agent() { node_on $1 /garboard/dist/bin/agent.cjs >/dev/null 2>&1 & }
    section() { echo "== $1"; }
    soon() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done; echo "never: $*" >&2; return 1; }
    datagrams() { on $1 awk '$1 == "Udp:" || $1 == "Udp6NoPorts" { n += $1 == "Udp:" ? $3 : $2 } END { print n }' /proc/net/snmp /proc/net/snmp6; }
    # The kernel carries a packet all the way while it is being sent, unless a neighbour has to be found first.
    arrives() {
      pod=$1 before=$(datagrams $1)
      shift
      for _ in 1 2 3; do "$@" 2>/dev/null || true; [ "$(datagrams $pod)" = "$before" ] || { echo yes; return; }; sleep 0.02; done
      echo no
    }
    send() { on $1 bash -c 'echo "\${1:-hello}" >/dev/udp/$0/9' $2 $3; }

    write /usr/local/bin/systemd-run '#!/bin/sh
      while [ "\${1#--}" != "$1" ]; do shift; done; "$@" >/dev/null 2>&1 &'
    chmod +x /usr/local/bin/systemd-run; ln -s /run /var/run
    mkdir /tmp/nodes; for name in a b; do echo {} >/tmp/nodes/$name; done
    ip link add switch up type bridge
    for name in a b c pa pb; do
      ip netns add $name
      on $name sh -ec 'ip link set lo up; cd /proc/sys/net
        for all in all default; do echo 0 >ipv4/conf/$all/rp_filter; echo 0 >ipv6/conf/$all/accept_dad; done'
    done
    for host in a:1 b:2 c:3; do
      ip link add to-\${host%:*} up master switch type veth peer eth0 netns \${host%:*}
      on \${host%:*} sh -ec 'ip link set eth0 up; ip address add 10.0.0.$0/24 dev eth0; ip address add fd00::$0/64 dev eth0
        echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding' \${host#*:}
    done
    for host in a:1 b:2; do
      on \${host%:*} sh -ec 'ip link add cni0 up type bridge; ip address add 10.244.$0.1/24 dev cni0
        ip address add fd00:1:0:$0::1/64 dev cni0; ip link add veth0 up master cni0 type veth peer eth0 netns p$1' \${host#*:} \${host%:*}
      on p\${host%:*} sh -ec 'ip link set eth0 up; ip address add 10.244.$0.5/24 dev eth0; ip address add fd00:1:0:$0::5/64 dev eth0
        ip route add default via 10.244.$0.1; ip route add default via fd00:1:0:$0::1' \${host#*:}
    done
    ${script}`);
  const [, ...sections] = succeeded(output).split(/^== /m);
  return Object.fromEntries(sections.map((text) => [text.replace(/\n.*/s, ""), text.replace(/.*\n/, "").trim()]));
}
