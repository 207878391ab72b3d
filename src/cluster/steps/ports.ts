import pLimit from "p-limit";
import { pause } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError, hasCode, type Problem } from "../../errors.ts";
import { hostPort } from "../../spec/addresses.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, hostStep, type Runtime } from "./runtime.ts";

// The step that probes the ports between a joining host and some others. assets/steps/ports.sh does each end's part.

export interface Link {
  from: HostRecord;
  to: HostRecord;
  protocol: "tcp" | "udp";
  port: number;
  /**
   * What is at the far end. `listener`: one of this step's. `service`: the real one, if it runs. `nothing`: only a firewall
   * can be noticed. `foreign`: a node that no script can run on, whose agent may need a moment to open the port.
   */
  end: "listener" | "service" | "nothing" | "foreign";
}

export interface ClosedLink extends Link {
  /** The address that the packets came from. */
  source: string;
  outcome: string;
}

/** Seconds for each round. A port is closed only if it fails in all of them. */
const PATIENCE = [2, 6];
const PATIENCE_WITH_AGENTS = [2, 4, 4, 4, 4, 4, 4, 4, 6, 6];

/** A node counts all probes of its VXLAN port together, so they take turns. */
const turns = new WeakMap<HostRecord, ReturnType<typeof pLimit>>();

export function probePorts(host: HostRecord, links: Link[], explain: (closed: ClosedLink[]) => Problem): ClusterStep {
  return hostStep(host, "ports", "probe the ports between hosts", async (runtime, control) => {
    let closed: ClosedLink[] = [];
    const hasAgents = links.some(({ end }) => end === "foreign");
    for (const [round, seconds] of (hasAgents ? PATIENCE_WITH_AGENTS : PATIENCE).entries()) {
      if (round > 0) {
        control.waiting("a port that seems closed");
        await pause(hasAgents ? 3000 : 500, control.signal);
      }
      closed = await new Round(host, runtime, control, String(seconds)).run(round === 0 ? links : closed);
      // A node none of whose ports answers is off, which is for etcd's own checks to judge.
      const isOff = ({ to, end }: Link): boolean => end === "foreign" && countTo(to, closed) === countTo(to, links);
      if (round === 0) closed = closed.filter((link) => !isOff(link));
      if (closed.length === 0) return;
    }
    const problem = explain(closed);
    throw new GarboardError("preflight", problem.message, problem);
  });
}

function countTo(host: HostRecord, links: Link[]): number {
  return links.filter(({ to }) => to === host).length;
}

function targetOf({ protocol, to, port }: Link): string {
  return `${protocol}/${to.nodeAddress}/${port}`;
}

function isListening(lines: string[], { port }: Link): boolean {
  return lines.includes(`tcp ${port.toString(16).toUpperCase().padStart(4, "0")}`);
}

/** A probe sends from the address that the route gives, and VXLAN from the node's. So only then does it stand for that. */
function isTelling({ from, source }: ClosedLink): boolean {
  return source === from.nodeAddress;
}

class Round {
  private readonly host: HostRecord;
  private readonly runtime: Runtime;
  private readonly control: StepControl;
  private readonly seconds: string;

  constructor(host: HostRecord, runtime: Runtime, control: StepControl, seconds: string) {
    this.host = host;
    this.runtime = runtime;
    this.control = control;
    this.seconds = seconds;
  }

  async run(links: Link[]): Promise<ClosedLink[]> {
    const outbound = links.filter(({ end }) => end !== "listener");
    const closed = await Promise.all([
      this.inbound(links.filter(({ end }) => end === "listener")),
      this.outboundTcp(outbound.filter(({ protocol }) => protocol === "tcp")),
      ...outbound.filter(({ protocol }) => protocol === "udp").map((link) => this.outboundUdp(link)),
    ]);
    return closed.flat();
  }

  private async inbound(links: Link[]): Promise<ClosedLink[]> {
    if (links.length === 0) return [];
    const sockets = links.map(({ protocol, to, port }) => `${protocol}/${hostPort(to.nodeAddress, port)}`);
    await this.on(this.host, "listen", ...new Set(sockets));
    const callers = [...new Set(links.map(({ from }) => from))];
    const results = await Promise.all(callers.map((one) => this.dial(links.filter(({ from }) => from === one))));
    const sent = results.flat().filter((link) => link.protocol === "udp" && isTelling(link));
    const said = await this.on(this.host, "stop", this.seconds, ...sent.map(({ from }) => from.name));
    return [
      ...results.flat().filter((link) => link.protocol === "tcp" && link.outcome !== "open"),
      ...sent
        .filter(({ from }) => said.includes(`missed ${from.name}`))
        .map((link) => ({ ...link, outcome: "no answer" })),
    ].filter((link) => link.outcome !== "refused" || isListening(said, link));
  }

  /** Where nothing listens, a refusal is the host's own, and shows that the packets arrive. */
  private async outboundTcp(links: Link[]): Promise<ClosedLink[]> {
    const closed: ClosedLink[] = [];
    for (const link of await this.dial(links)) {
      if (link.outcome === "open") continue;
      if (link.outcome !== "refused" || (link.end === "service" && isListening(await this.on(link.to, "look"), link)))
        closed.push(link);
    }
    return closed;
  }

  private outboundUdp(link: Link): Promise<ClosedLink[]> {
    const turn = turns.get(link.to) ?? pLimit(1);
    turns.set(link.to, turn);
    const dropped = async (...wait: string[]): Promise<string | undefined> =>
      (await this.on(link.to, "look", ...wait)).find((line) => line.startsWith("dropped "))?.split(" ")[1];
    return turn(async () => {
      const before = await dropped();
      if (before === undefined) return [];
      const sent = (await this.dial([link])).filter(isTelling);
      const isLost = sent.length > 0 && (await dropped(this.seconds, before)) === before;
      return isLost ? sent.map((one) => ({ ...one, outcome: "no answer" })) : [];
    });
  }

  /** All from one host. A link that could not be tried has no result. */
  private async dial(links: Link[]): Promise<ClosedLink[]> {
    const from = links[0]?.from;
    if (!from) return [];
    const said = await this.on(from, "dial", this.seconds, from.name, ...links.map(targetOf));
    return links.flatMap((link) => {
      const [, source, ...words] = said.find((line) => line.startsWith(`${targetOf(link)} `))?.split(" ") ?? [];
      if (!source) this.control.log(`${from.name} could not try ${targetOf(link)}`);
      return source ? { ...link, source: source === "-" ? from.nodeAddress : source, outcome: words.join(" ") } : [];
    });
  }

  /** Another host that has gone away is no fault of this one. */
  private async on(host: HostRecord, ...args: string[]): Promise<string[]> {
    try {
      return (await this.runtime.perform(host, { script: "ports", args }, this.control)).split("\n");
    } catch (error) {
      if (host.name === this.host.name || !hasCode(error, "unreachable", "command-failed")) throw error;
      return [];
    }
  }
}
