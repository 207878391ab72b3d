import { Agent, IncomingMessage, request } from "node:http";
import { connect as dial, isIP } from "node:net";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { checkServerIdentity, connect, createSecureContext, type PeerCertificate, type SecureContext } from "node:tls";
import pLimit, { type LimitFunction } from "p-limit";
import { pause } from "../engine/retry.ts";
import { GarboardError, messageOf } from "../errors.ts";
import { hostPort, parseEndpoint } from "../spec/addresses.ts";
import type { KubeObject } from "./objects.ts";

export interface Credentials {
  /** Default: the system's. */
  ca?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** For a certificate that rotates: read for each request, which then has a connection of its own. */
  read?: (() => Promise<Pick<Credentials, "ca" | "cert" | "key">>) | undefined;
  /** Asked for each request, since tokens are renewed. */
  token?: (() => string | undefined) | undefined;
  /**
   * For a credential that expires. It is awaited before each request, and resolves to the credential then in use. After
   * a 401 it is given that one, to replace.
   */
  renew?: ((rejected?: unknown) => Promise<unknown>) | undefined;
  /** The name in the server's certificate. Default: one that every API server has, as the route may be a tunnel. */
  serverName?: string | undefined;
}

export interface Limits {
  /** Milliseconds for one server's answer. */
  timeout?: number;
  /** Connections to each server. */
  sockets?: number;
  /** Any call but a GET fails before it is sent, as if no server answered. */
  readsOnly?: boolean | undefined;
}

/** How to reach one API server. */
export interface Route {
  name: string;
  /** For the Host header, by which a front end may route. A tunnel has none. */
  authority?: string;
  open(): Promise<Duplex>;
}

/** Straight to `host:port`. */
export function routeTo(server: string): Route {
  const { host = "", port = 443 } = parseEndpoint(server) ?? {};
  // Without probes, a watch on a server that has lost its power would wait for ever.
  const options = { host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 5000 };
  return { name: server, authority: hostPort(host, port).replace(/:443$/, ""), open: async () => dial(options) };
}

export interface Call {
  method: string;
  path: string;
  /** Sent as JSON, unless it is a Buffer. */
  body?: unknown;
  type?: string | undefined;
  accept?: string | undefined;
  headers?: Record<string, string>;
}

export interface Reply {
  status: number;
  body: string;
}

export const FIELD_MANAGER = "garboard";

/** A server-side apply that takes conflicting fields from other managers. */
export function applyCall(path: string, body: unknown, query: { fieldManager: string } & Record<string, string>): Call {
  const search = new URLSearchParams({ ...query, force: "true" });
  return { method: "PATCH", path: `${path}?${search}`, body, type: "application/apply-patch+yaml" };
}

interface Server {
  name: string;
  authority: string;
  agent: Agent;
  /** An agent counts a connection only once it has one, so a burst of requests would each open their own. */
  inTurn: LimitFunction;
}

const TIMEOUT = 10_000;
const SOCKETS = 4;
const HEAD_START = 500;

/** Talks to whichever of a cluster's API servers answers. */
export class KubeClient {
  private readonly servers: Server[];
  private readonly signal: AbortSignal;
  private readonly routes: readonly Route[];
  private readonly credentials: Credentials;
  private readonly timeout: number;
  private readonly readsOnly: boolean;
  private choice = { preferred: 0 };

  constructor(routes: readonly Route[], credentials: Credentials, signal: AbortSignal, limits: Limits = {}) {
    this.servers = routes.map((route) => ({
      name: route.name,
      authority: route.authority ?? "kubernetes",
      agent: agentFor(route, credentials, limits.sockets ?? SOCKETS),
      inTurn: pLimit(limits.sockets ?? SOCKETS),
    }));
    this.routes = routes;
    this.credentials = credentials;
    this.signal = signal;
    this.timeout = limits.timeout ?? TIMEOUT;
    this.readsOnly = limits.readsOnly ?? false;
  }

  /** A client with connections of its own, which `signal` closes. Both go to the server that last answered either. */
  fork(signal: AbortSignal, limits: Limits = {}): KubeClient {
    const client = new KubeClient(this.routes, this.credentials, signal, { ...limits, readsOnly: this.readsOnly });
    client.choice = this.choice;
    signal.addEventListener("abort", () => client.close(), { once: true });
    return client;
  }

  /** Undefined if there is no such object. */
  async get<T>(path: string): Promise<T | undefined> {
    const reply = await this.send({ method: "GET", path });
    return reply.status === 404 ? undefined : parse<T>(reply, path);
  }

  async list<T>(path: string, query: Record<string, string> = {}): Promise<T[]> {
    const items: T[] = [];
    let next = "";
    do {
      const page = await this.get<{ items: T[]; metadata: { continue?: string } }>(
        `${path}?${new URLSearchParams({ ...query, limit: "500", continue: next })}`,
      );
      items.push(...(page?.items ?? []));
      next = page?.metadata.continue ?? "";
    } while (next !== "");
    return items;
  }

  /** Server-side apply, as the field manager `garboard`. */
  async apply(object: KubeObject): Promise<void> {
    const path = pathOf(object);
    parse(await this.send(applyCall(path, object, { fieldManager: FIELD_MANAGER })), path);
  }

  async patch(path: string, body: unknown, kind: "merge" | "strategic-merge" = "merge"): Promise<void> {
    parse(await this.send({ method: "PATCH", path, body, type: `application/${kind}-patch+json` }), path);
  }

  async delete(path: string): Promise<void> {
    const reply = await this.send({ method: "DELETE", path });
    if (reply.status !== 404) parse(reply, path);
  }

  /** Every call that garboard makes is safe to repeat, so one that gets no answer goes to the next server. */
  send(call: Call): Promise<Reply> {
    return this.authenticated(() => this.sendInTurn(call));
  }

  /** As `send`, but it takes one timeout however many servers are dead: the preferred one has only a head start. */
  race(call: Call): Promise<Reply> {
    return this.authenticated(() => this.sendToAll(call));
  }

  /** The answer as it arrives, from the server that last answered. It has no deadline but `signal`. */
  stream(call: Call, signal: AbortSignal): Promise<IncomingMessage> {
    const server = this.servers[this.choice.preferred];
    if (!server) throw noAnswer([]);
    return this.authenticated(() => begin(server, this.signed(call), signal));
  }

  close(): void {
    for (const { agent } of this.servers) agent.destroy();
  }

  /** A request whose credential is rejected is sent once more, with a new one. */
  private async authenticated<T extends Reply | IncomingMessage>(ask: () => Promise<T>): Promise<T> {
    const { renew } = this.credentials;
    if (!renew) return ask();
    const used = await renew();
    const answer = await ask();
    if ((answer instanceof IncomingMessage ? answer.statusCode : answer.status) !== 401) return answer;
    if (answer instanceof IncomingMessage) answer.resume();
    await renew(used);
    return ask();
  }

  private async sendInTurn(call: Call): Promise<Reply> {
    const failures: string[] = [];
    const first = this.choice.preferred;
    for (let i = 0; i < this.servers.length; i++) {
      const index = (first + i) % this.servers.length;
      const server = this.servers[index];
      if (!server) continue;
      try {
        const reply = await exchange(server, this.signed(call), this.signal, this.timeout);
        const last = i === this.servers.length - 1;
        if (reply.status >= 500 && !last) throw new Error(`status ${reply.status}`);
        this.choice.preferred = index;
        return reply;
      } catch (error) {
        this.signal.throwIfAborted();
        failures.push(`${server.name}: ${messageOf(error)}`);
      }
    }
    throw noAnswer(failures);
  }

  private async sendToAll(call: Call): Promise<Reply> {
    let isOver = false;
    const ask = async (server: Server, index: number): Promise<Reply> => {
      const { name } = server;
      if (index !== this.choice.preferred) await pause(HEAD_START, this.signal);
      if (isOver) throw new Error("not asked");
      const reply = await exchange(server, this.signed(call), this.signal, this.timeout).catch((error: unknown) =>
        Promise.reject(new Error(`${name}: ${messageOf(error)}`)),
      );
      if (reply.status >= 500) throw new Error(`${name}: status ${reply.status}`);
      if (!isOver) this.choice.preferred = index;
      isOver = true;
      return reply;
    };
    return Promise.any(this.servers.map(ask)).catch(({ errors }: AggregateError) =>
      Promise.reject(noAnswer(errors.map(messageOf))),
    );
  }

  private signed(call: Call): Call {
    if (this.readsOnly && call.method !== "GET") throw new Error("this run only reads");
    const token = this.credentials.token?.();
    return token ? { ...call, headers: { ...call.headers, authorization: `Bearer ${token}` } } : call;
  }
}

function noAnswer(failures: string[]): GarboardError {
  const message = `no API server answers (${failures.join("; ") || "none is reachable"})`;
  return new GarboardError("api", message, { transient: true });
}

/** Making one for each connection would cost more time and memory than the connection does. */
const contexts = new WeakMap<Credentials, SecureContext>();

export function contextFor(credentials: Credentials): SecureContext {
  const { ca, cert, key } = credentials;
  // A CA that the user supplied need not be a root.
  const context = contexts.get(credentials) ?? createSecureContext({ ca, cert, key, allowPartialTrustChain: true });
  contexts.set(credentials, context);
  return context;
}

function agentFor(route: Route, credentials: Credentials, maxSockets: number): Agent {
  const { serverName, read } = credentials;
  const identity = (_: string, peer: PeerCertificate): Error | undefined =>
    checkServerIdentity(serverName ?? "kubernetes", peer);
  const servername = serverName && !isIP(serverName) ? serverName : undefined;
  const open = async (): Promise<Duplex> => {
    const secureContext = contextFor(read ? await read() : credentials);
    const socket = connect({ secureContext, servername, checkServerIdentity: identity, socket: await route.open() });
    // A tunnel would stay half open when its server stops, and the next request would wait there until its time is up.
    return socket.once("end", () => socket.destroy());
  };
  return Object.assign(new Agent({ keepAlive: !read, maxSockets }), {
    createConnection(_: unknown, done: (error: Error | null, socket?: Duplex) => void): void {
      open().then((socket) => done(null, socket), done);
    },
  });
}

function begin({ agent, authority }: Server, call: Call, signal: AbortSignal): Promise<IncomingMessage> {
  const { method, path, body, accept = "application/json, */*", type = "application/json" } = call;
  const bytes = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body) ?? "");
  // Left to itself, Node gives a DELETE's body no length, and the server would not see its preconditions.
  const headers = { ...call.headers, host: authority, accept, "content-type": type, "content-length": bytes.length };
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    request({ agent, method, path, headers, signal }, resolve).on("error", reject).end(bytes);
  });
}

async function exchange(server: Server, call: Call, signal: AbortSignal, timeout: number): Promise<Reply> {
  signal.throwIfAborted();
  const controller = new AbortController();
  const stop = (): void => controller.abort(new Error("no answer in time"));
  const timer = setTimeout(stop, timeout);
  signal.addEventListener("abort", stop);
  try {
    return await server.inTurn(async () => {
      controller.signal.throwIfAborted();
      const response = await begin(server, call, controller.signal);
      return { status: response.statusCode ?? 0, body: await text(response) };
    });
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", stop);
  }
}

/** Throws for any status but success. */
export function parse<T>({ status, body }: Reply, path: string): T {
  if (status < 300) return JSON.parse(body) as T;
  const reason = body.startsWith("{") ? (JSON.parse(body) as { message?: string }).message : body.trim();
  throw new GarboardError("api", `the API refused ${path.replace(/\?.*/, "")}: ${reason} (${status})`, {
    transient: status >= 500 || [409, 410, 429].includes(status),
  });
}

export function baseOf(apiVersion: string): string {
  return apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
}

/** For built-in kinds and garboard's own, whose plurals are regular. */
export function pluralOf(kind: string): string {
  return `${kind.toLowerCase().replace(/y$/, "ie").replace(/ss$/, "sse")}s`;
}

export function pathOf({ apiVersion, kind, metadata }: KubeObject): string {
  const namespace = metadata.namespace ? `/namespaces/${metadata.namespace}` : "";
  return `${baseOf(apiVersion)}${namespace}/${pluralOf(kind)}/${encodeURIComponent(metadata.name)}`;
}
