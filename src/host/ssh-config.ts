import { GarboardError } from "../errors.ts";
import { attempt, lastLines } from "../os/process.ts";
import { parseEndpoint } from "../spec/addresses.ts";
import type { SshTarget } from "../spec/cluster.ts";

export type { SshTarget };

/** A target as OpenSSH sees it, after it has read its configuration files. */
export interface ResolvedTarget {
  /** Arguments that select this target, without the address. */
  options: string[];
  user: string;
  host: string;
  port: number;
  /** The name under which its key is stored. */
  keyName: string;
  jump: SshTarget | undefined;
  /** Whether it is reached through a jump host or a proxy command. */
  indirect: boolean;
  ciphers: string;
}

/** ssh splits an option's value at spaces, and expands % in paths. */
export function quoted(path: string): string {
  return `"${path.replace(/["\\]/g, "\\$&").replaceAll("%", "%%")}"`;
}

export function sshOptions(values: Record<string, string | number | undefined>): string[] {
  return Object.entries(values).flatMap(([key, value]) => (value === undefined ? [] : ["-o", `${key}=${value}`]));
}

export async function resolveTarget(target: SshTarget): Promise<ResolvedTarget> {
  const { ssh, address } = target;
  const options = [
    ...(ssh.configFile ? ["-F", ssh.configFile] : []),
    ...(ssh.user ? ["-l", ssh.user] : []),
    ...sshOptions({
      Port: ssh.port,
      IdentityFile: ssh.identityFile && quoted(ssh.identityFile),
      // Otherwise an ssh-agent with many keys uses up sshd's MaxAuthTries before this key is tried.
      IdentitiesOnly: ssh.identityFile && "yes",
      UserKnownHostsFile: ssh.knownHostsFile && quoted(ssh.knownHostsFile),
    }),
  ];
  const jumpOption = sshOptions({ ProxyJump: ssh.jump?.replace(/\s/g, "") });
  const result = await attempt(["ssh", "-G", ...options, ...jumpOption, "--", address]);
  if (result.status !== 0) {
    throw new GarboardError("invalid-file", "ssh rejects its configuration", {
      log: lastLines(result.stderr),
      hint: "correct the line that it names.",
    });
  }
  const value = (key: string): string | undefined => new RegExp(`^${key} (.+)$`, "m").exec(result.stdout)?.[1];
  const host = value("hostname") ?? address;
  const port = Number(value("port"));
  const hops = value("proxyjump")?.split(",") ?? [];
  const ciphers = value("ciphers")?.split(",") ?? [];
  // AES-GCM moves data about twice as fast as the default. It is only moved up, never added.
  const isFast = (cipher: string): boolean => cipher.includes("-gcm@");
  return {
    options: ssh.jump === "none" ? [...options, ...jumpOption] : options,
    user: value("user") ?? "",
    host,
    port,
    keyName: value("hostkeyalias") ?? (port === 22 ? host : `[${host}]:${port}`),
    jump: target.made?.via ?? lastHop(hops, target),
    indirect: !!target.made?.via || hops.length > 0 || value("proxycommand") !== undefined,
    ciphers: [...ciphers.filter(isFast), ...ciphers.filter((cipher) => !isFast(cipher))].join(","),
  };
}

/** `ssh -J` would give a jump host none of our options, so each hop is a connection of our own. */
function lastHop(hops: string[], { ssh, namespace }: SshTarget): SshTarget | undefined {
  const written = hops.at(-1);
  if (written === undefined) return undefined;
  const hop = parseEndpoint(written.replace(/^ssh:\/\//, ""));
  if (!hop) {
    throw new GarboardError("invalid-file", `cannot read the jump host ${written}`, {
      hint: "write ProxyJump as [user@]host[:port].",
    });
  }
  const { identityFile, knownHostsFile, configFile, jumpPassword } = ssh;
  const jump = hops.slice(0, -1).join(",") || undefined;
  const own = { user: hop.user, port: hop.port, jump, password: jumpPassword };
  return { address: hop.host, namespace, ssh: { identityFile, knownHostsFile, configFile, jumpPassword, ...own } };
}
