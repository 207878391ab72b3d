// What a firewall must let in, in words that belong to no one firewall.

export interface Opening {
  protocol: "tcp" | "udp" | "vrrp" | "all";
  port?: number;
  /** The end of a range that begins with `port`. */
  lastPort?: number;
  from: "anyone" | "nodes" | "control-planes";
  /** The nodes that cannot work without it, and so probe it. Default: all that it admits. */
  neededBy?: "control-planes" | "none";
  /** Nodes may also call from their addresses of the second IP family. */
  inBothFamilies?: boolean;
}

export function portRange({ port, lastPort }: Pick<Opening, "port" | "lastPort">, separator = "-"): string {
  return lastPort ? `${port}${separator}${lastPort}` : String(port);
}

export function describeOpening(opening: Opening): string {
  if (opening.protocol === "vrrp") return "VRRP (IP protocol 112)";
  return opening.protocol === "all" ? "all traffic" : `${portRange(opening)}/${opening.protocol}`;
}
