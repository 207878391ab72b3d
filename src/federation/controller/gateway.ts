import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import { pipeline } from "node:stream/promises";
import { messageOf } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import { DAY, issue } from "../../pki/certificates.ts";
import { API_NAME, EDITOR, NAMESPACE } from "../names.ts";
import { Sealer } from "../sealing.ts";
import type { ControllerSettings } from "../settings.ts";
import { opened, Refusal, type Send, sendSealed } from "./sealing-proxy.ts";

export interface Backends {
  /** The active controller's cluster, if there is one. */
  active(): KubeClient | undefined;
  home: KubeClient;
}

/** As the API server's own. */
const LARGEST_BODY = 3 * 1024 * 1024;
const HEADERS = { "impersonate-user": `system:serviceaccount:${NAMESPACE}:${EDITOR}` };

/**
 * The federation's API. Every controller serves it under the federation's own CA, so one kubeconfig fits them all, and
 * passes requests to the active one's cluster, where RBAC confines them.
 */
export async function createGateway(settings: ControllerSettings, backends: Backends): Promise<Server> {
  const { ca, dns } = settings;
  const sealer = new Sealer(settings);
  const names = [API_NAME, ...(dns ? [`api.${dns.name}`] : [])];
  const own = await issue(ca, { commonName: API_NAME, usage: "server", names, lifetime: 3650 * DAY });
  return createServer({ ...own, ca: ca.cert, requestCert: true, rejectUnauthorized: true }, (request, response) => {
    forward(request, response, backends, sealer).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else if (error instanceof Refusal) refuse(response, error.status, error.message);
      else refuse(response, 503, `the active controller's cluster does not answer: ${messageOf(error)}`);
    });
  });
}

function refuse(response: ServerResponse, code: number, message: string): void {
  const status = { apiVersion: "v1", kind: "Status", status: "Failure", code, message };
  response.writeHead(code, { "content-type": "application/json", connection: "close" }).end(JSON.stringify(status));
}

async function forward(
  request: IncomingMessage,
  response: ServerResponse,
  backends: Backends,
  sealer: Sealer,
): Promise<void> {
  const { method = "GET", url: path = "/", headers } = request;
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request) {
    size += chunk.length;
    if (size <= LARGEST_BODY) chunks.push(chunk);
  }
  if (size > LARGEST_BODY) return refuse(response, 413, "the request is larger than 3 MiB");
  const api = backends.active() ?? (method === "GET" ? backends.home : undefined);
  if (!api) {
    // kubectl then tries again by itself. A controller that has just started or woken has yet to read the Leases.
    response.setHeader("retry-after", "1");
    return refuse(response, 503, "no controller is active, so the federation takes no edits; try again soon");
  }

  const gone = new AbortController();
  response.once("close", () => gone.abort());
  const timer = setTimeout(() => gone.abort(new Error("no answer in time")), 30_000);
  const call = { method, path, body: Buffer.concat(chunks), type: headers["content-type"], accept: headers.accept };
  const send: Send = (one) => api.stream({ ...one, headers: HEADERS }, gone.signal);
  const answer = await sendSealed(call, sealer, send).finally(() => clearTimeout(timer));
  const { connection: _, "content-length": __, ...passed } = answer.headers;
  response.writeHead(answer.statusCode ?? 502, passed).flushHeaders();
  const hasPlacements = path.includes("/placements") && passed["content-type"]?.startsWith("application/json");
  const isWatch = /[?&]watch=(?!(false|0)(&|$))|\/v1\/watch\//i.test(path);
  await pipeline(hasPlacements ? opened(answer, isWatch, sealer) : answer, response);
}
