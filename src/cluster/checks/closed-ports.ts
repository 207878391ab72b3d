import type { Problem } from "../../errors.ts";
import type { Facts } from "../../host/facts.ts";
import { firewalldCommand } from "../../node/firewall/firewalld.ts";
import { ufwCommand } from "../../node/firewall/ufw.ts";
import { formatList } from "../../os/format.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { HostRecord } from "../../state/state.ts";
import type { ClosedLink } from "../steps/ports.ts";

const MOST_COMMANDS = 6;

/** Names both ends of each closed port, and the cure. */
export function explainClosed(cluster: Cluster, closed: ClosedLink[]): Problem {
  const pairs = new Map<string, ClosedLink[]>();
  for (const link of closed) {
    const pair = `${link.from.name} (${link.source}) cannot reach ${link.to.name} (${link.to.nodeAddress})`;
    pairs.set(pair, [...(pairs.get(pair) ?? []), link]);
  }
  const describe = ([pair, links]: [string, ClosedLink[]]): string => {
    const outcomes = new Set(links.map(({ outcome }) => outcome.toLowerCase()));
    return `${pair} on ${links.map(({ port, protocol }) => `${port}/${protocol}`).join(", ")}: ${[...outcomes].join(" or ")}`;
  };
  const targets = [...new Set(closed.map(({ to }) => to))];
  const cures = targets.map((host) =>
    cureFor(
      cluster,
      host,
      closed.filter(({ to }) => to === host),
    ),
  );
  return {
    message: [...pairs].map(describe).join("; "),
    hint: `${cures.join(". ")}. To go on regardless, add firewall to preflight.ignore.`,
  };
}

function cureFor(cluster: Cluster, host: HostRecord & { facts?: Facts }, closed: ClosedLink[]): string {
  const { name, facts, nodeAddress } = host;
  const between = "the caller's outgoing rules, and any security group or router between them";
  if (!facts) return `see \`journalctl -u garboard-watcher\` and the firewall on ${name}, ${between}`;
  const { firewalld, ufw } = facts.firewall ?? {};
  if (!firewalld && !ufw) return `open that in the nftables or iptables rules of ${name}, ${between}`;
  if (cluster.spec.firewall === "manage") {
    return `${name} has garboard's rules, so look for one of its own that refuses this first, at ${between}`;
  }
  const device = facts.addresses.find(({ address }) => address === nodeAddress)?.device ?? "";
  const commands = closed.flatMap(({ protocol, port, source }) => {
    const grant = { opening: { protocol, port, from: "nodes" }, source } as const;
    return [...(ufw ? [ufwCommand(grant)] : []), ...(firewalld ? [firewalldCommand(grant, firewalld, device)] : [])];
  });
  const quoted = commands.map((command) => `\`${command}\``);
  const lasting = firewalld ? ", each also with --permanent" : "";
  return `set \`firewall: manage\`, or on ${name} run ${formatList(quoted, MOST_COMMANDS)}${lasting}`;
}
