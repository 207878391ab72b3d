import { parseFirewall } from "../../src/host/firewall.ts";

/** A ufw that refuses all but garboard's rules, as assets/steps/firewall.sh shows and changes it. */
export class Ufw {
  rules = new Set();

  show() {
    const settings = this.settings ? [`settings ${this.settings}`] : [];
    return [...settings, "ufw 0.36.2", ...[...this.rules].map((rule) => `ours ${rule}`)].join("\n");
  }

  facts() {
    return parseFirewall(this.show().split("\n"));
  }

  change(_, settings, lines = "") {
    for (const [, verb, rule] of lines.matchAll(/^(\w+) (.*)$/gm))
      this.rules[verb === "remove" ? "delete" : "add"](rule);
    this.settings = settings;
  }

  admits(address, protocol, port) {
    return [...this.rules].some((rule) => {
      const [, kind, itsProtocol, ports, source] = rule.split(" ");
      const [first, last = first] = ports.split(":").map(Number);
      const isPort = itsProtocol === "any" || (itsProtocol === protocol && first <= port && port <= last);
      return kind === "in" && isPort && [address, "0.0.0.0/0"].includes(source);
    });
  }
}
