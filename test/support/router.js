import { spawn } from "node:child_process";

export const PREFIX = "2001:db8:77::";

// An ICMPv6 router advertisement with one prefix for SLAAC, to all nodes, once a second. 58 is ICMPv6, 41 IPv6, and 18
// IPV6_MULTICAST_HOPS: hosts take only advertisements with a hop limit of 255.
const ADVERTISE = `
  use Socket qw(AF_INET6 SOCK_RAW inet_pton pack_sockaddr_in6);
  ($prefix) = @ARGV;
  ($index) = qx(ip -o link show bridge0) =~ /^(\\d+)/;
  socket $raw, AF_INET6, SOCK_RAW, 58 or die $!;
  setsockopt $raw, 41, 18, 255;
  $packet = pack "CCnCCnNN CCCCNNN a16", 134, 0, 0, 64, 0, 1800, 0, 0, 3, 4, 64, 0xc0, 3600, 1800, 0, inet_pton(AF_INET6, $prefix);
  while (1) { send $raw, $packet, 0, pack_sockaddr_in6(0, inet_pton(AF_INET6, "ff02::1"), $index); sleep 1 }`;

/** Makes the lab's side of the network an IPv6 router that advertises itself. Returns what stops it. */
export function advertiseRouter(lab) {
  const [program, ...args] = lab.network.inside("perl", "-e", ADVERTISE, PREFIX);
  const router = spawn(program, args, { stdio: "inherit" });
  return () => router.kill();
}
