import type { Firewalld, Zone } from "../../host/firewall.ts";
import { overlap, parseRange } from "../../spec/addresses.ts";
import type { Grant, Grants, Meaning, Obstacle } from "./grants.ts";
import { type Opening, portRange } from "./openings.ts";

// A new policy, zone or ipset would take a reload, so the rules go into the zones that the host has. They are all rich
// rules: firewalld merges a plain port with the operator's neighbouring ones, and would later remove those with it.

const LAYERS = ["runtime", "permanent"] as const;
/** It accepts and forwards all that comes from its sources. No other zone gets one, so nobody loses SSH. */
const TRUSTED = "trusted";

/** Spelt as firewalld prints it. */
function richRule(opening: Pick<Opening, "protocol" | "port" | "lastPort">, source?: string): string {
  const from = source && `family="${source.includes(":") ? "ipv6" : "ipv4"}" source address="${source}"`;
  const port = opening.port && `port port="${portRange(opening)}" protocol="${opening.protocol}"`;
  return ["rule", from, port, opening.protocol === "vrrp" && 'protocol value="112"', "accept"]
    .filter(Boolean)
    .join(" ");
}

/** The zones of the runtime and of the permanent configuration, which may differ. A rule goes where either needs it. */
class Zones {
  readonly ofInterface: string[];
  /** Those with sources, without the ones that garboard gave them. */
  private readonly bound: Zone[];
  private readonly trusted: Zone | undefined;

  constructor({ runtime, permanent, defaultZone, hasNetworkManager }: Firewalld, device: string, ours: string[]) {
    const holder = (zones: Zone[]): string | undefined => zones.find((zone) => zone.interfaces.includes(device))?.name;
    const now = holder(runtime) ?? defaultZone;
    this.ofInterface = [...new Set([now, holder(permanent) ?? (hasNetworkManager ? now : defaultZone)])];
    const own = new Set(ours.flatMap((rule) => rule.split(` ${TRUSTED} source `)[1] ?? []));
    this.bound = [...runtime, ...permanent]
      .map((zone) => ({ ...zone, sources: zone.sources.filter((one) => zone.name !== TRUSTED || !own.has(one)) }))
      .filter(({ sources }) => sources.length > 0);
    this.trusted = runtime.find(({ name, target }) => name === TRUSTED && target === "ACCEPT");
  }

  private claiming(source: string): Zone[] {
    return this.bound.filter(({ sources }) => sources.some((one) => overlap(one, source)));
  }

  /** Their sources are ipsets or MAC addresses, and may hold anyone. A blocklist is taken to hold no node. */
  private opaque(): Zone[] {
    return this.bound.filter(({ name, sources }) => !/^(drop|block)$/.test(name) && !sources.every(parseRange));
  }

  /** Where packets from this source may land. A source's zone hides the interface's. */
  of(source: string): string[] {
    const claiming = this.claiming(source);
    const filtering = [...claiming, ...this.opaque()].filter(({ target }) => target !== "ACCEPT");
    return [...filtering.map(({ name }) => name), ...(claiming.length > 0 ? [] : this.ofInterface)];
  }

  /** Where users come from: the nodes' interface, and the sources that may use SSH. */
  ofUsers(): string[] {
    const ofAdmins = this.bound.filter(({ admitsSsh, target }) => admitsSsh && target !== "ACCEPT");
    return [...this.ofInterface, ...ofAdmins.map(({ name }) => name)];
  }

  /** A source can be in one zone only. */
  canTrust(source: string): boolean {
    return !!this.trusted && !this.bound.some(({ name, sources }) => name !== TRUSTED && sources.includes(source));
  }

  /** The zones that take packets from this source although it is to be trusted, or with `mayBe`, that might. */
  shadowing(source: string, { mayBe = false } = {}): string[] {
    if (!this.canTrust(source)) return this.of(source);
    const { priority = 0 } = this.trusted ?? {};
    return [...this.claiming(source), ...(mayBe ? this.opaque() : [])]
      .filter((zone) => zone.target !== "ACCEPT" && (zone.priority - priority || (zone.name < TRUSTED ? -1 : 1)) < 0)
      .map(({ name }) => name);
  }
}

export function firewalldRules(grants: Grants, firewalld: Firewalld, ours: string[]): string[] {
  const zones = new Zones(firewalld, grants.device, ours);
  const rich = (names: string[], rule: string): string[] => names.map((zone) => `${zone} rich-rule ${rule}`);
  const trust = (source: string): string[] => [
    ...(zones.canTrust(source) ? [`${TRUSTED} source ${source}`] : []),
    ...rich(zones.shadowing(source, { mayBe: true }), richRule({ protocol: "all" }, source)),
  ];
  const ofUsers = zones.ofUsers();
  const forAnyone = (opening: Opening): string[] => [
    ...rich(ofUsers, richRule(opening)),
    // A node may be in a zone of its own.
    ...(opening.neededBy === "none" ? [] : grants.nodes).flatMap((source) =>
      rich(
        zones.of(source).filter((zone) => !ofUsers.includes(zone)),
        richRule(opening, source),
      ),
    ),
  ];
  const rules = [
    ...grants.toAnyone.flatMap(forAnyone),
    ...grants.toNodes.flatMap(({ opening, source }) =>
      opening.protocol === "all" ? trust(source) : rich(zones.of(source), richRule(opening, source)),
    ),
    ...grants.pods.flatMap(trust),
  ];
  return LAYERS.flatMap((layer) => {
    const names = new Set(firewalld[layer].map(({ name }) => name));
    return rules.filter((rule) => names.has(rule.split(" ", 1).join())).map((rule) => `firewalld ${layer} ${rule}`);
  });
}

/** All that it has of the kinds that garboard adds, whoever added them. */
export function firewalldHas(firewalld: Firewalld): string[] {
  return LAYERS.flatMap((layer) =>
    firewalld[layer].flatMap(({ name, sources, richRules }) => [
      ...sources.map((source) => `firewalld ${layer} ${name} source ${source}`),
      ...richRules.map((rule) => `firewalld ${layer} ${name} rich-rule ${rule}`),
    ]),
  );
}

export function firewalldMeaning(rule: string): Meaning {
  const [, , zone, kind, value] = rule.split(" ");
  const [, ports, protocol] = / port="(.*?)" protocol="(.*?)"/.exec(rule) ?? [];
  const what = ports ? `${ports}/${protocol}` : rule.includes(" protocol value=") ? "VRRP" : "all traffic";
  const source = kind === "source" ? value : / source (?:address|ipset)="(.*?)"/.exec(rule)?.[1];
  return { where: `firewalld (${zone})`, what, source };
}

/** What no rule of ours can mend: a zone's rules do not apply to what the host forwards. */
export function firewalldObstacles({ device, pods }: Grants, firewalld: Firewalld, ours: string[]): Obstacle[] {
  if (firewalld.runtime.length === 0) {
    return [{ message: "its firewalld does not answer", hint: "`firewall-cmd --state` on the host says why." }];
  }
  const zones = new Zones(firewalld, device, ours);
  return pods.flatMap((range) =>
    [...new Set(zones.shadowing(range))].map((zone) => ({
      message: `its firewalld zone ${zone} takes the pods' range ${range}, and would not forward their traffic`,
      hint: `that range must reach the zone ${TRUSTED}, with the target ACCEPT. Take it out of the sources of ${zone}, choose another network.pods, or from firewalld 2.0 run \`firewall-cmd --permanent --zone ${TRUSTED} --set-ingress-priority -1\` and reload.`,
    })),
  );
}

export function firewalldCommand({ opening, source }: Grant, firewalld: Firewalld, device: string): string {
  const [zone = firewalld.defaultZone] = new Zones(firewalld, device, []).of(source);
  return `firewall-cmd --zone ${zone} --add-rich-rule '${richRule(opening, source)}'`;
}
