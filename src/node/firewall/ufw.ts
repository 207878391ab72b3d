import type { Ufw } from "../../host/firewall.ts";
import type { Grant, Grants, Meaning, Obstacle } from "./grants.ts";
import { portRange } from "./openings.ts";

// ufw's rules go after the operator's, so that one which refuses something still does.

function anywhere(like: string): string {
  return like.includes(":") ? "::/0" : "0.0.0.0/0";
}

/** Before that release it has no word for VRRP, so the control planes are let in whole. */
function knowsVrrp({ version }: Ufw): boolean {
  return version.localeCompare("0.36.2", "en", { numeric: true }) >= 0;
}

function ruleFor({ opening, source }: Grant, ufw: Ufw): string {
  const isWhole = opening.protocol === "all" || (opening.protocol === "vrrp" && !knowsVrrp(ufw));
  const ports = opening.port ? portRange(opening, ":") : "any";
  return `ufw in ${isWhole ? "any" : opening.protocol} ${ports} ${source} ${anywhere(source)}`;
}

export function ufwRules({ toAnyone, toNodes, pods }: Grants, ufw: Ufw): string[] {
  const rules = [
    ...toAnyone.flatMap((opening) => pods.map((range) => ruleFor({ opening, source: anywhere(range) }, ufw))),
    ...toNodes.map((grant) => ruleFor(grant, ufw)),
    ...pods.flatMap((range) => [
      `ufw in any any ${range} ${anywhere(range)}`,
      `ufw route any any ${range} ${anywhere(range)}`,
      `ufw route any any ${anywhere(range)} ${range}`,
    ]),
  ];
  return rules.filter((rule) => ufw.hasIPv6 || !rule.includes("::/0"));
}

export function ufwMeaning(rule: string): Meaning {
  const [, kind, protocol = "", ports = "", source = "", destination = ""] = rule.split(" ");
  const named = (range: string): string | undefined => (range.endsWith("/0") ? undefined : range);
  const input =
    ports !== "any" ? `${ports.replace(":", "-")}/${protocol}` : protocol === "any" ? "all traffic" : "VRRP";
  const forwarding = named(destination) ? `forwarding to ${destination}` : "forwarding";
  return { where: "ufw", what: kind === "in" ? input : forwarding, source: named(source) };
}

/** What no rule of ours can mend. */
export function ufwObstacles(grants: Grants, ufw: Ufw): Obstacle[] {
  const wanted = new Set(ufwRules(grants, ufw));
  const denials = ufw.denied.filter((rule) => wanted.has(rule)).map(ufwMeaning);
  const lacksIPv6 = !ufw.hasIPv6 && grants.pods.some((range) => range.includes(":"));
  return [
    ...denials.map(({ what, source = "anyone" }) => ({
      message: `its ufw has a rule that refuses or limits ${what} from ${source}, which the cluster needs`,
      hint: "delete that rule, or open the ports yourself and set `firewall: leave`.",
    })),
    ...(lacksIPv6
      ? [{ message: "its ufw drops all IPv6", hint: "set IPV6=yes in /etc/default/ufw, and run `ufw reload`." }]
      : []),
  ];
}

export function ufwCommand({ opening, source }: Grant): string {
  return `ufw allow proto ${opening.protocol} from ${source} to any port ${portRange(opening, ":")}`;
}
