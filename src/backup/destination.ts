import { GarboardError } from "../errors.ts";
import { readCaFile } from "../image/http.ts";
import type { Secrets } from "../spec/secrets.ts";
import type { Snapshots } from "../spec/snapshots.ts";
import type { S3Access } from "../state/s3-client.ts";

// How the control planes reach `etcd.snapshots.to`.

const REGION = "us-east-1";
export const OWN_KEY = "give `etcd.snapshots.s3` an access key that is good for this bucket alone.";

/** Undefined if backups stay on the hosts. */
export async function readAccess(snapshots: Snapshots | undefined, secrets: Secrets): Promise<S3Access | undefined> {
  if (!snapshots?.to || snapshots.enabled === false) return undefined;
  if (!snapshots.s3) return ambientAccess(secrets);
  const { endpoint, region = REGION, caFile } = snapshots.s3;
  const accessKeyId = (await secrets.reveal(snapshots.s3.accessKeyId))?.trim();
  const secretAccessKey = (await secrets.reveal(snapshots.s3.secretAccessKey))?.trim();
  if (!accessKeyId || !secretAccessKey) {
    throw new GarboardError("invalid-file", "a secret of etcd.snapshots.s3 is empty", { hint: OWN_KEY });
  }
  return { endpoint, region, ca: caFile && (await readCaFile(caFile)), accessKeyId, secretAccessKey };
}

async function ambientAccess(secrets: Secrets): Promise<S3Access> {
  const { env } = process;
  if (!env.AWS_ACCESS_KEY_ID || !env.AWS_SECRET_ACCESS_KEY) {
    throw new GarboardError("invalid-file", "the control planes have no access key for etcd.snapshots.to", {
      hint: `export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or ${OWN_KEY}`,
    });
  }
  if (env.AWS_SESSION_TOKEN) {
    const message = "the access key in AWS_ACCESS_KEY_ID is temporary, so backups would stop when it expires";
    throw new GarboardError("invalid-file", message, { hint: OWN_KEY });
  }
  return {
    endpoint: env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined,
    region: env.AWS_REGION || env.AWS_DEFAULT_REGION || REGION,
    ca: env.AWS_CA_BUNDLE ? await readCaFile(env.AWS_CA_BUNDLE) : undefined,
    accessKeyId: env.AWS_ACCESS_KEY_ID,
    secretAccessKey: secrets.add(env.AWS_SECRET_ACCESS_KEY),
  };
}
