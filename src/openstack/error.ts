import { type ErrorCode, GarboardError, messageOf } from "../errors.ts";
import { dig, isRecord } from "../os/data.ts";
import { connectionFault } from "../os/http.ts";

export type Service = "identity" | "compute" | "network" | "image" | "load-balancer" | "volume" | "dns";

export const SERVICE_NAMES: Record<Service, string> = {
  identity: "Keystone",
  compute: "Nova",
  network: "Neutron",
  image: "Glance",
  "load-balancer": "Octavia",
  volume: "Cinder",
  dns: "Designate",
};

/** The one version of Nova's API that is asked for. Stein brought it. */
export const MICROVERSION = "2.67";

export interface CloudErrorDetails {
  status?: number | undefined;
  type?: string | undefined;
  said?: string;
  isQuota?: boolean;
  hint?: string | undefined;
  transient?: boolean;
}

export class CloudError extends GarboardError {
  /** Absent if no answer came. */
  readonly status: number | undefined;
  /** Neutron's or Designate's word for the fault. */
  readonly type: string | undefined;
  /** The service's own message, on one line and without secrets. */
  readonly said: string;
  readonly isQuota: boolean;

  constructor(code: ErrorCode, message: string, details: CloudErrorDetails = {}) {
    super(code, message, details);
    this.status = details.status;
    this.type = details.type;
    this.said = details.said ?? "";
    this.isQuota = details.isQuota ?? false;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof CloudError && statuses.includes(error.status ?? 0);
}

export interface Request {
  service: Service;
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  url: URL;
  token?: string | undefined;
  body?: unknown;
}

const LONGEST_MESSAGE = 500;
const HIDDEN = "(hidden)";
const SECRET_KEY = /^(user_data|password|secret|adminPass|private_key|token)$/;
const CODES: Record<number, ErrorCode> = { 401: "login-failed", 404: "not-found" };

export function describe({ method, url }: Request): string {
  return `${method} ${url.origin}${url.pathname}`;
}

/** The error for an answer that is no success. `isRepeat` says that an earlier copy of the request may have landed. */
export function refusal(request: Request, status: number, text: string, isRepeat = false): CloudError {
  const { service } = request;
  const { message, type } = readFault(text);
  const said = clean(message, [request.token ?? "", ...secretsIn(request.body)]);
  const isQuota =
    /^over_?quota$/i.test(type ?? "") ||
    ((status === 403 || status === 413) &&
      /\bquota (exceeded|has been met)|exceed.*\bquota|LimitExceeded|maximum number of/i.test(said));
  return new CloudError(
    CODES[status] ?? "api",
    `${SERVICE_NAMES[service]} answers ${status} to ${describe(request)}${said && `: ${said}`}`,
    {
      status,
      type,
      said,
      isQuota,
      hint: isQuota ? "free some of the project's resources, or ask for a higher quota." : hintFor(service, status),
      transient: !isQuota && (isRepeat || status === 409 || status === 429 || status >= 500),
    },
  );
}

function hintFor(service: Service, status: number): string | undefined {
  if (status === 406 && service === "compute") {
    return `garboard needs version ${MICROVERSION} of the compute API, which came with OpenStack Stein.`;
  }
  if (status === 403) return "check the roles that the user or application credential has in this project.";
  if (status >= 500 || status === 429) return "try again later.";
  return status < 400 ? `redirects are not followed. Check the address of ${SERVICE_NAMES[service]}.` : undefined;
}

/** The error for a request that got no whole answer. */
export function noAnswer(request: Request, error: unknown): CloudError {
  const fault = connectionFault(error);
  const reason = messageOf(error).trim().split("\n")[0] || String(dig(error, "code"));
  const hint = {
    "no-tls": "check whether the address should start with http://.",
    untrusted: "name the cloud's CA with `cacert` in clouds.yaml or OS_CACERT, and a client certificate with `cert`.",
    "no-route": "check the address, the interface, and HTTPS_PROXY and NO_PROXY.",
    lost: "check the address, the interface, and HTTPS_PROXY and NO_PROXY.",
  }[fault];
  const message = `${SERVICE_NAMES[request.service]} gives no answer to ${describe(request)}: ${reason}`;
  return new CloudError("unreachable", message, { hint, transient: fault === "lost" });
}

function readFault(text: string): { message: string; type: string | undefined } {
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch {
    return { message: withoutMarkup(text), type: undefined };
  }
  // Octavia, Designate and Glance say it at the top. The others wrap it in one key, whose name varies.
  for (const fault of isRecord(body) ? [body, ...Object.values(body)] : []) {
    const message = dig(fault, "faultstring") ?? dig(fault, "message") ?? dig(fault, "errors", "errors", 0, "message");
    const type = dig(fault, "type");
    if (typeof message !== "string") continue;
    return {
      message: message.replace(/<br ?\/?>/g, " "),
      type: typeof type === "string" && /^\w{1,100}$/.test(type) ? type : undefined,
    };
  }
  return { message: "", type: undefined };
}

const ENTITIES: Record<string, string> = { lt: "<", gt: ">", amp: "&", quot: '"', "#x27": "'", "#39": "'" };

function withoutMarkup(page: string): string {
  return page
    .slice(Math.max(0, page.search(/<body/i)))
    .replace(/<[^<>]*>/g, " ")
    .replace(/&(lt|gt|amp|quot|#x27|#39);/g, (_, name: string) => ENTITIES[name] ?? "");
}

function secretsIn(value: unknown, key = "", parent = ""): string[] {
  if (typeof value === "string") return SECRET_KEY.test(key) || parent === "token" ? [value] : [];
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([name, inner]) => secretsIn(inner, name, key));
}

/** A service that rejects a value quotes it, as it came or as JSON or Python would write it, and sometimes only in part. */
function clean(message: string, secrets: string[]): string {
  const spellings = secrets.filter(Boolean).flatMap((secret) => {
    const json = JSON.stringify(secret).slice(1, -1);
    const python = json.replaceAll('\\"', '"');
    return [json, python.replaceAll("'", "\\'"), python, secret];
  });
  const line = spellings
    .reduce((text, secret) => text.replaceAll(secret, HIDDEN), message)
    .replace(/[A-Za-z0-9+/=]+/g, (word) => (word.length > 100 ? HIDDEN : word))
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  // The reason follows the quoted value, so both ends are kept.
  const half = LONGEST_MESSAGE / 2;
  return line.length > LONGEST_MESSAGE ? `${line.slice(0, half)} ... ${line.slice(-half)}` : line;
}
