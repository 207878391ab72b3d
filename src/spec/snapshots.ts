import { z } from "zod";
import { resolvePath } from "../os/files.ts";
import * as field from "./fields.ts";
import { hasDefault } from "./new-defaults.ts";
import type { Reader } from "./rule-reader.ts";
import { parseS3Url } from "./s3-url.ts";
import type { SpecAndStatus } from "./status.ts";

// `spec.etcd.snapshots`: its schema, its rules, and the schedule that follows from it.

const USUAL = { every: "6h", keep: 10 } as const;

const endpoint = field.text(
  (value) => /^https?:\/\/[^\s/?#@]+\/?$/.test(value) && URL.canParse(value),
  "write the server's URL, such as https://s3.example.com:9000, without a bucket or a login.",
);

const s3 = z.strictObject({
  endpoint: endpoint.optional().describe("The server, as the control planes reach it. Default: Amazon's."),
  region: field
    .text(/^[\w-]{1,63}$/, "write a region's name, such as eu-west-1.")
    .optional()
    .describe("The bucket's region. Default: `us-east-1`."),
  caFile: field.path.optional().describe("The CA of the server's certificate, if the hosts do not trust it."),
  accessKeyId: field.secret.describe("An access key that may list, get, put and delete under `to`."),
  secretAccessKey: field.secret.describe("Its secret."),
});

export const snapshots = z.strictObject({
  enabled: field.flag.optional().describe("`false` turns the schedule off. Backups that exist are left."),
  every: field.interval.optional().describe("How often, such as `30m`, `6h` or `1d`. Default: `6h`."),
  keep: field.integer(1, 10_000).default(USUAL.keep).describe("How many each control plane keeps, and the bucket."),
  to: field
    .text((value) => parseS3Url(value) !== undefined, "write s3://bucket or s3://bucket/prefix.")
    .optional()
    .describe("An S3 bucket and prefix to which the control planes send them."),
  recipients: z
    .array(field.text(/^age1[a-z\d]{58,}$/, "write an age public key, which starts with age1."))
    .min(1, "list at least one.")
    .optional()
    .describe("age public keys. Every backup is encrypted to them, whole."),
  s3: s3.optional().describe("How the control planes reach `to`, which needs it."),
});

export type Snapshots = z.output<typeof snapshots>;

export type Schedule = Snapshots & { every: string };

/** Undefined if the cluster takes no backups by itself. */
export function scheduleOf(subject: SpecAndStatus): Schedule | undefined {
  const { external, snapshots: written } = subject.cluster.spec.etcd ?? {};
  const isOn = written ? written.enabled !== false : hasDefault(subject, "backups");
  return isOn && !external ? { ...USUAL, ...written, every: written?.every ?? USUAL.every } : undefined;
}

export function completeSnapshots(written: Snapshots, folder: string): Snapshots {
  if (!written.s3) return written;
  const { caFile, accessKeyId, secretAccessKey } = written.s3;
  const absolute = {
    caFile: caFile && resolvePath(folder, caFile),
    accessKeyId: field.absoluteSecret(accessKeyId, folder),
    secretAccessKey: field.absoluteSecret(secretAccessKey, folder),
  };
  return { ...written, s3: { ...written.s3, ...absolute } };
}

export function checkSnapshots(file: Reader): void {
  const at = (...path: string[]): string[] => ["etcd", "snapshots", ...path];
  const isOff = field.flag.safeParse(file.text(...at("enabled"))).data === false;
  const has = (name: string): boolean => file.has(...at(name));
  if (file.has("etcd", "external") && file.has(...at()) && !isOff) {
    file.report(at(), "snapshots are not scheduled for an external etcd", "schedule them where it runs.");
  }
  if (has("s3") && !has("to")) file.report(at("s3"), "no bucket is named", "add `to: s3://bucket/prefix`.");
  // The operator's own AWS variables are never taken unasked: they may open the state store, or a whole account.
  if (has("to") && !has("s3")) {
    const key = "s3: {accessKeyId: {env: BACKUP_KEY_ID}, secretAccessKey: {env: BACKUP_SECRET}}";
    const hint = `add \`${key}\`, with a key that is good for this bucket alone.`;
    file.report(at("to"), "the control planes have no access key for this bucket", hint);
  }
}
