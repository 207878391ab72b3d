import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { S3 } from "@aws-sdk/client-s3";
import { GarboardError, messageOf } from "../errors.ts";
import { dig } from "../os/data.ts";

export interface StoredObject {
  text: string;
  etag: string;
  /** By the server's clock, in whole seconds. */
  modified: number;
}

export type Condition = { IfMatch: string } | { IfNoneMatch: "*" } | undefined;

const CONFLICT_ATTEMPTS = 6;

/** The objects under one prefix of an S3 bucket. */
export class Bucket {
  readonly location: string;
  private readonly name: string;
  private readonly prefix: string;
  private client: Promise<S3> | undefined;

  constructor(url: string) {
    const [, name, path = ""] = /^s3:\/\/([\w.-]{3,255})(\/[^?#@\\\p{Cc}]*)?$/u.exec(url) ?? [];
    const parts = path.split("/").filter(Boolean);
    if (!name || parts.some((part) => /^\.\.?$/.test(part))) {
      // It may hold a password, so it is not shown.
      throw new GarboardError("invalid-option", "the state store's s3:// address is malformed", {
        hint: "write s3://bucket/prefix. The endpoint and credentials come from AWS_ENDPOINT_URL and the other AWS variables.",
      });
    }
    this.name = name;
    this.prefix = parts.map((part) => `${part}/`).join("");
    this.location = `s3://${[name, ...parts].join("/")}`;
  }

  async get(key: string, abortSignal?: AbortSignal): Promise<StoredObject | undefined> {
    try {
      const { Body, ETag = "", LastModified } = await (await this.s3()).getObject(this.at(key), { abortSignal });
      return { text: (await Body?.transformToString()) ?? "", etag: ETag, modified: Number(LastModified) };
    } catch (error) {
      if (dig(error, "name") === "NoSuchKey") return undefined;
      throw this.explain(error, abortSignal);
    }
  }

  /** False if the condition does not hold, which may be because an attempt whose answer was lost has succeeded. */
  async put(key: string, text: string, condition?: Condition, abortSignal?: AbortSignal): Promise<boolean> {
    for (let attempt = 1; ; attempt++) {
      try {
        await (await this.s3()).putObject({ ...this.at(key), Body: Buffer.from(text), ...condition }, { abortSignal });
        return true;
      } catch (error) {
        if (condition && (statusOf(error) === 412 || dig(error, "name") === "NoSuchKey")) return false;
        // 409 decides nothing: another request for the key was under way.
        if (statusOf(error) !== 409 || attempt === CONFLICT_ATTEMPTS) throw this.explain(error, abortSignal);
        await sleep(Math.random() * 100 * attempt);
      }
    }
  }

  async delete(key: string, abortSignal?: AbortSignal): Promise<void> {
    try {
      await (await this.s3()).deleteObject(this.at(key), { abortSignal });
    } catch (error) {
      throw this.explain(error, abortSignal);
    }
  }

  /** The names directly in `folder`, which is empty or ends with a slash. */
  async list(folder: string, abortSignal?: AbortSignal): Promise<{ objects: string[]; folders: string[] }> {
    const query = { Bucket: this.name, Prefix: this.prefix + folder, Delimiter: "/" };
    const found = { objects: [] as string[], folders: [] as string[] };
    let ContinuationToken: string | undefined;
    try {
      do {
        const page = await (await this.s3()).listObjectsV2({ ...query, ContinuationToken }, { abortSignal });
        for (const { Key = "" } of page.Contents ?? []) found.objects.push(Key.slice(query.Prefix.length));
        for (const { Prefix = "" } of page.CommonPrefixes ?? []) {
          found.folders.push(Prefix.slice(query.Prefix.length, -1));
        }
        ContinuationToken = page.NextContinuationToken;
      } while (ContinuationToken);
    } catch (error) {
      throw this.explain(error, abortSignal);
    }
    return found;
  }

  /** Refuses a server on which a lock would not hold. Resolves to the time by the server's clock. */
  async probe(): Promise<number> {
    const key = `.probe-${randomUUID()}`;
    const refuse = (why: string): GarboardError =>
      new GarboardError("refused", `the server of ${this.location} ${why}, so locks would not hold there`, {
        hint: "use a server with conditional writes, and no proxy that drops their headers. Nothing was changed.",
      });
    await this.put(key, "first");
    try {
      const first = await this.get(key);
      if (!first) throw refuse("does not show what was just written");
      if (await this.put(key, "second", { IfNoneMatch: "*" })) throw refuse("ignores If-None-Match");
      if (await this.put(key, "second", { IfMatch: `"${"0".repeat(32)}"` })) throw refuse("ignores If-Match");
      const isAccepted = await this.put(key, "third", { IfMatch: first.etag });
      if (!isAccepted && (await this.get(key))?.text !== "third") throw refuse("refuses a correct If-Match");
      return first.modified;
    } catch (error) {
      throw error instanceof Error && statusOf(error.cause) === 501 ? refuse("has no conditional writes") : error;
    } finally {
      await this.delete(key);
    }
  }

  private at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.name, Key: this.prefix + key };
  }

  private s3(): Promise<S3> {
    this.client ??= import("@aws-sdk/client-s3").then(
      ({ S3 }) =>
        new S3({
          // Servers other than Amazon's seldom have a DNS name for each bucket, or its newer checksums.
          forcePathStyle: Boolean(process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL),
          requestChecksumCalculation: "WHEN_REQUIRED",
          responseChecksumValidation: "WHEN_REQUIRED",
          followRegionRedirects: true,
          maxAttempts: 5,
          requestHandler: { connectionTimeout: 10_000, socketTimeout: 15_000 },
        }),
    );
    return this.client;
  }

  private explain(cause: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    const status = statusOf(cause);
    const isNetwork = dig(cause, "code") !== undefined || dig(cause, "name") === "TimeoutError";
    const transient = status === undefined ? isNetwork : status >= 500 || status === 409 || status === 429;
    const hint =
      dig(cause, "name") === "NoSuchBucket"
        ? `create the bucket ${this.name}, or correct its name.`
        : transient
          ? "check AWS_ENDPOINT_URL and the way to the server, and run this again."
          : "check AWS_REGION, AWS_ENDPOINT_URL and the credentials, which must list, get, put and delete there.";
    const why = messageOf(cause) || String(dig(cause, "code"));
    return new GarboardError("bad-state", `cannot use ${this.location}: ${why}`, { hint, cause, transient });
  }
}

function statusOf(error: unknown): number | undefined {
  return dig(error, "$metadata", "httpStatusCode") as number | undefined;
}
