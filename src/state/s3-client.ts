import { readFile } from "node:fs/promises";
import {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  S3Client,
  UploadPartCommand,
} from "@aws-sdk/client-s3";
import type { Dispatcher } from "undici";
import { dig } from "../os/data.ts";
import { makeAgent } from "../os/http.ts";

// The S3 SDK, loaded only when a bucket is used, and with only the requests that garboard makes.

export {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  UploadPartCommand,
};

/** All that is needed to use a server, in place of the AWS variables and files. */
export interface S3Access {
  /** Default: Amazon's. */
  endpoint?: string | undefined;
  region: string;
  /** PEM. */
  ca?: string | undefined;
  accessKeyId: string;
  secretAccessKey: string;
}

interface SignedRequest {
  protocol: string;
  hostname: string;
  port?: number;
  path: string;
  query?: Record<string, string | null>;
  method: Dispatcher.HttpMethod;
  headers: Record<string, string>;
  body?: Buffer | string;
}

const SECONDS = { connect: 10, answer: 15, answerToUpload: 120 };

export async function connect(access: S3Access | undefined): Promise<S3Client> {
  const { AWS_CA_BUNDLE, AWS_ENDPOINT_URL, AWS_ENDPOINT_URL_S3 } = process.env;
  const ca = access ? access.ca : AWS_CA_BUNDLE && (await readFile(AWS_CA_BUNDLE, "utf8"));
  const agent = await makeAgent({ cas: ca ? [ca] : [] }, SECONDS.connect * 1000);
  return new S3Client({
    ...(access && {
      ...(access.endpoint && { endpoint: access.endpoint }),
      ignoreConfiguredEndpointUrls: true,
      region: access.region,
      credentials: { accessKeyId: access.accessKeyId, secretAccessKey: access.secretAccessKey },
    }),
    // Servers other than Amazon's seldom have a DNS name for each bucket, or its newer checksums.
    forcePathStyle: Boolean(access ? access.endpoint : AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL),
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    expectContinueHeader: false,
    followRegionRedirects: true,
    maxAttempts: 5,
    // The SDK's own handler knows neither proxies nor the system's CAs.
    requestHandler: {
      handle: (request: SignedRequest, options?: { abortSignal?: AbortSignal }) =>
        send(agent, request, options?.abortSignal),
    },
  });
}

async function send(agent: Dispatcher, request: SignedRequest, signal: AbortSignal | undefined): Promise<object> {
  const { protocol, hostname, port, path, method, headers, body = null } = request;
  const query = Object.entries(request.query ?? {}).map(([name, value]) => `${name}=${escaped(value ?? "")}`);
  const isUpload = method === "POST" || (body?.length ?? 0) > 2 ** 20;
  const timeout = (isUpload ? SECONDS.answerToUpload : SECONDS.answer) * 1000;
  try {
    const response = await agent.request({
      origin: `${protocol}//${hostname}${port ? `:${port}` : ""}`,
      path: query.length > 0 ? `${path}?${query.join("&")}` : path,
      ...{ method, headers, body, signal, headersTimeout: timeout, bodyTimeout: timeout },
    });
    const received = Object.entries(response.headers).map(([name, value]) => [name, String(value)]);
    return { response: { ...response, headers: Object.fromEntries(received) } };
  } catch (error) {
    // The SDK tries again after errors of this name, and does not know undici's.
    const isLost = /^UND_ERR_(SOCKET|\w+_TIMEOUT)$/.test(String(dig(error, "code")));
    throw isLost ? Object.assign(error as Error, { name: "TimeoutError" }) : error;
  }
}

/** As the signature has it. */
function escaped(value: string): string {
  return encodeURIComponent(value).replace(/[!'()*]/g, (sign) => `%${sign.charCodeAt(0).toString(16).toUpperCase()}`);
}
