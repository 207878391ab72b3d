// What assets/node/firewall.sh says of a host's firewalld and ufw. It also explains how a rule is written.

export interface Zone {
  name: string;
  target: string;
  /** Of the zones that have a source, the one with the lowest priority takes its packets, and then the first by name. */
  priority: number;
  interfaces: string[];
  sources: string[];
  admitsSsh: boolean;
  richRules: string[];
}

export interface Firewalld {
  defaultZone: string;
  /** NetworkManager binds interfaces to zones at every boot, and only the runtime shows that. */
  hasNetworkManager: boolean;
  /** Both are empty if it did not answer. */
  runtime: Zone[];
  permanent: Zone[];
}

export interface Ufw {
  version: string;
  hasIPv6: boolean;
  /** The operator's rules that allow what one of ours might, and those that refuse or limit it. */
  theirs: string[];
  denied: string[];
}

export interface FirewallFacts {
  /** Each only while it is on. */
  firewalld?: Firewalld | undefined;
  ufw?: Ufw | undefined;
  /** The rules that garboard has added to those. */
  ours: string[];
  /** What the node agent was last told to keep, as JSON. */
  settings?: string | undefined;
}

/** Undefined for a host that has no firewall on, and whose agent keeps none. */
export function parseFirewall(lines: readonly string[]): FirewallFacts | undefined {
  const all = (key: string): string[] =>
    lines.flatMap((line) => (line.startsWith(`${key} `) || line === key ? line.slice(key.length + 1) : []));
  const [[settings], [version], [defaultZone]] = [all("settings"), all("ufw"), all("firewalld")];
  if ((settings ?? version ?? defaultZone) === undefined) return undefined;
  const facts: FirewallFacts = { settings, ours: all("ours") };
  if (version !== undefined) {
    facts.ufw = { version, hasIPv6: all("ufw-lacks").length === 0, theirs: all("theirs"), denied: all("denied") };
  }
  if (defaultZone !== undefined) {
    const [runtime, permanent] = [parseZones(all("runtime")), parseZones(all("permanent"))];
    const hasAnswered = runtime.length > 0 && permanent.length > 0;
    facts.firewalld = {
      defaultZone: defaultZone.trim() || "public",
      hasNetworkManager: all("network-manager").length > 0,
      ...(hasAnswered ? { runtime, permanent } : { runtime: [], permanent: [] }),
    };
  }
  return facts;
}

/** The output of `firewall-cmd --list-all-zones`, with a bar before each line. */
function parseZones(lines: string[]): Zone[] {
  const listing = lines.map((line) => line.slice(1)).join("\n");
  return listing.split(/^(?=\S)/m).flatMap((text): Zone[] => {
    const words = (key: string): string[] => new RegExp(`^ +${key}:(.*)`, "m").exec(text)?.[1]?.match(/\S+/g) ?? [];
    const [target] = words("target");
    if (!target) return [];
    return [
      {
        name: text.split(/\s/, 1).join(),
        target,
        priority: Number(words("ingress-priority")[0] ?? 0),
        interfaces: words("interfaces"),
        sources: words("sources"),
        admitsSsh: words("services").includes("ssh") || words("ports").includes("22/tcp"),
        richRules: [...text.matchAll(/^\t(rule .*\S)/gm)].map(([, rule = ""]) => rule),
      },
    ];
  });
}
