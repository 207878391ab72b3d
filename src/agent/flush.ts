import { attempt } from "../os/process.ts";

// ufw with MANAGE_BUILTINS empties the filter table and every built-in chain when it starts or reloads. That cuts off
// rules of kube-proxy and of the portmap plugin, and neither would notice.

/** kube-proxy keeps this empty chain in each table, and writes all its rules again when the mangle table's is gone. */
const CANARY = "KUBE-PROXY-CANARY";
const TO_HOST_PORTS = ["-m", "addrtype", "--dst-type", "LOCAL", "-j", "CNI-HOSTPORT-DNAT"];
/** Exactly as the plugin writes them, so that it finds them there. */
const HOST_PORT_JUMPS = [
  ["PREROUTING", ...TO_HOST_PORTS],
  ["OUTPUT", ...TO_HOST_PORTS],
  ["POSTROUTING", "-m", "comment", "--comment", "CNI portfwd requiring masquerade", "-j", "CNI-HOSTPORT-MASQ"],
];

/** The chains that each tool's last listing lacked. */
const lacked = new Map<string, string[]>();

/** `filter` are the lines of `iptables -S`. A flush shows there as a chain that has gone: kube-proxy's, or `own`. */
export async function repairAfterFlush(iptables: string, filter: string[], own: string): Promise<void> {
  const missing = [CANARY, own].filter((chain) => !filter.includes(`-N ${chain}`));
  const gone = missing.filter((chain) => !lacked.get(iptables)?.includes(chain));
  lacked.set(iptables, missing);
  // Each of these fails where the chain that it names has gone too, or never was.
  const succeeds = async (...args: string[]): Promise<boolean> =>
    (await attempt([iptables, "--wait", "-t", ...args])).status === 0;
  if (gone.includes(CANARY)) await succeeds("mangle", "-X", CANARY);
  if (gone.length === 0 || !(await succeeds("nat", "-S", "CNI-HOSTPORT-DNAT"))) return;
  for (const jump of HOST_PORT_JUMPS) {
    if (!(await succeeds("nat", "-C", ...jump)))
      await succeeds("nat", jump[0] === "POSTROUTING" ? "-I" : "-A", ...jump);
  }
}
