import { randomInt } from "node:crypto";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import packet, { type Answer, type Question, type SrvData } from "dns-packet";
import { GarboardError, messageOf } from "../errors.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { canonical, parseEndpoint } from "../spec/addresses.ts";
import { CLASS, codecs, HEADER, sign, type TsigKey, verifyAnswer, words } from "./tsig.ts";
import { changedMeanwhile, type RecordChange, type RecordKey, type RecordSet, type Zone } from "./zone.ts";

export interface Rfc2136Access extends TsigKey {
  server: string;
}

/** Opens a connection to the name server. */
export type Dial = (host: string, port: number) => Promise<Duplex>;

const TIMEOUT = 5000;
const UPDATE = 5 << 11;
const RCODES = "NOERROR FORMERR SERVFAIL NXDOMAIN NOTIMP REFUSED YXDOMAIN YXRRSET NXRRSET NOTAUTH NOTZONE".split(" ");

function rcodeOf(answer: Buffer): string {
  return RCODES[answer.readUInt16BE(2) & 15] ?? "an unknown error";
}

function question(name: string, type: string): Buffer {
  return packet.encode({ questions: [{ name, type } as Question] }).subarray(HEADER);
}

/** A record without data, which stands for a whole set or name. */
function placeholder(name: string, type: string, klass: number): Buffer {
  return Buffer.concat([question(name, type).subarray(0, -2), words(klass, 0, 0, 0)]);
}

function records({ name, type, values }: RecordSet, ttl: number): Buffer[] {
  return values.map((value) => {
    const [priority, weight, port, target] = value.split(" ");
    const data =
      type === "SRV" ? { priority: Number(priority), weight: Number(weight), port: Number(port), target } : value;
    return codecs.answer.encode({ name, type, ttl, data });
  });
}

function textOf({ type, data }: Answer & { data?: unknown }): string {
  if (type !== "SRV") return type === "TXT" ? [data].flat().join("") : canonical(String(data));
  const { priority, weight, port, target } = data as SrvData;
  return `${priority} ${weight} ${port} ${target}.`;
}

/** A zone on a server that takes signed updates. Every change has the set's old values as its prerequisite. */
export class Rfc2136Zone implements Zone {
  private readonly access: Rfc2136Access;
  private readonly domain: string;
  private readonly signal: AbortSignal;
  private dials: Dial[];
  private zone: string | undefined;

  /** The `tunnels` are tried before a connection of this machine's own. */
  constructor(access: Rfc2136Access, domain: string, signal: AbortSignal, tunnels: readonly Dial[] = []) {
    this.access = access;
    this.domain = domain;
    this.signal = signal;
    this.dials = [...tunnels, async (host, port) => connect(port, host)];
  }

  async read(keys: readonly RecordKey[]): Promise<RecordSet[]> {
    await this.findZone();
    const sets = await mapAtOnce(4, keys, async ({ name, type }) => {
      const { answers = [] } = packet.decode(await this.query(name, type));
      const own = answers.filter((one) => one.name.toLowerCase() === name && [type, "CNAME"].includes(one.type));
      const [first] = own as (Answer & { ttl: number })[];
      if (!first || (await this.isFromWildcard(name))) return [];
      return [{ name, type: first.type, ttl: first.ttl, values: own.map(textOf) } as RecordSet];
    });
    return sets.flat();
  }

  async commit(changes: readonly RecordChange[]): Promise<void> {
    const conditions = changes.flatMap(({ before, after }) =>
      before ? records(before, 0) : after ? [placeholder(after.name, after.type, CLASS.none)] : [],
    );
    const updates = changes.flatMap(({ before, after }) => [
      ...(before ? [placeholder(before.name, before.type, CLASS.any)] : []),
      ...(after ? records(after, after.ttl) : []),
    ]);
    if ((await this.update(conditions, updates, ["YXRRSET", "NXRRSET"])) !== "NOERROR") throw changedMeanwhile();
  }

  async close(): Promise<void> {}

  private async findZone(): Promise<string> {
    for (let name = this.domain; !this.zone; name = name.replace(/^[^.]*\.?/, "")) {
      const { answers = [], authorities = [], flag_aa } = packet.decode(await this.query(name, "SOA"));
      if (!flag_aa) throw this.refusal(`has no zone for ${this.domain}`, "name the zone's primary server.");
      // A CNAME is followed, maybe into another zone.
      if (answers.some(({ type }) => type === "CNAME")) continue;
      this.zone = [...answers, ...authorities].find(({ type }) => type === "SOA")?.name;
    }
    return this.zone;
  }

  /**
   * A query cannot tell a wildcard's answer from a real record, but an update's prerequisite can. It is sent only if a
   * wildcard covers the name.
   */
  private async isFromWildcard(name: string): Promise<boolean> {
    if (rcodeOf(await this.query(name.replace(/^[^.]*/, "_no-such-name"), "TXT")) === "NXDOMAIN") return false;
    return (await this.update([placeholder(name, "ANY", CLASS.none)], [], ["YXDOMAIN"])) === "NOERROR";
  }

  private async query(name: string, type: string): Promise<Buffer> {
    const answer = await this.ask(0, [[question(name, type)], [], []]);
    if (["NOERROR", "NXDOMAIN"].includes(rcodeOf(answer))) return answer;
    const hint = `name the primary server of the zone that holds ${this.domain}, and let the key query it.`;
    throw this.refusal(`answers ${rcodeOf(answer)} for ${name}`, hint);
  }

  private async update(conditions: Buffer[], updates: Buffer[], expected: string[]): Promise<string> {
    const zone = question(await this.findZone(), "SOA");
    const rcode = rcodeOf(await this.ask(UPDATE, [[zone], conditions, updates]));
    if (rcode === "NOERROR" || expected.includes(rcode)) return rcode;
    const hint = `let the key ${this.access.keyName} update ${this.domain} and every name below it.`;
    throw this.refusal(`answers ${rcode} to an update`, hint);
  }

  private async ask(flags: number, sections: Buffer[][]): Promise<Buffer> {
    const header = words(randomInt(65_536), flags, ...sections.map(({ length }) => length), 0);
    const { signed, mac } = sign(Buffer.concat([header, ...sections.flat()]), this.access);
    let failure: unknown;
    for (const dial of this.dials) {
      const answer = await this.exchange(dial, signed).catch((error: unknown) => {
        failure = error;
      });
      this.signal.throwIfAborted();
      if (!answer) continue;
      this.dials = [dial, ...this.dials.filter((other) => other !== dial)];
      const why = verifyAnswer(answer, mac, this.access);
      if (!why) return answer;
      throw this.refusal(`does not take the key ${this.access.keyName}: ${why}`, "check keyName, key and algorithm.");
    }
    throw new GarboardError(
      "unreachable",
      `the name server ${this.access.server} does not answer: ${messageOf(failure)}`,
      {
        hint: "it must take TCP connections.",
        transient: true,
      },
    );
  }

  private async exchange(dial: Dial, message: Buffer): Promise<Buffer> {
    const { host = "", port = 53 } = parseEndpoint(this.access.server) ?? {};
    const socket = await dial(host, port);
    const stop = (): void => void socket.destroy(new Error("no answer in time"));
    const timer = setTimeout(stop, TIMEOUT);
    this.signal.addEventListener("abort", stop);
    try {
      this.signal.throwIfAborted();
      socket.write(Buffer.concat([words(message.length), message]));
      let received = Buffer.alloc(0);
      for await (const chunk of socket) {
        received = Buffer.concat([received, chunk]);
        if (received.length >= 2 + HEADER && received.length >= 2 + received.readUInt16BE(0))
          return received.subarray(2);
      }
      throw new Error("it closed the connection");
    } finally {
      clearTimeout(timer);
      this.signal.removeEventListener("abort", stop);
      socket.destroy();
    }
  }

  private refusal(what: string, hint: string): GarboardError {
    return new GarboardError("refused", `the name server ${this.access.server} ${what}`, { hint });
  }
}
