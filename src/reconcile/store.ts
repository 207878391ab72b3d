import { resolve } from "node:path";
import { GarboardError } from "../errors.ts";
import { folders } from "../os/folders.ts";
import { LOCK_SECONDS } from "../state/claim.ts";
import { FolderStore } from "../state/folder-store.ts";
import { S3Store } from "../state/s3-store.ts";
import { SealedStore } from "../state/sealed-store.ts";
import type { Options } from "./types.ts";

export function identityOf(options: Options): string | undefined {
  return (options.stateIdentity ?? process.env.GARBOARD_STATE_IDENTITY) || undefined;
}

/** `recipients` are whom the store must be encrypted to. */
export function openStore(options: Options, recipients?: readonly string[]): SealedStore {
  options.signal?.throwIfAborted();
  const location = options.state ?? (process.env.GARBOARD_STATE || folders(options.home).state);
  const seconds = options.lockSeconds ?? Number(process.env.GARBOARD_LOCK_SECONDS || LOCK_SECONDS);
  if (!Number.isInteger(seconds) || seconds < 2 || seconds > 3600) {
    throw new GarboardError("invalid-option", "a lock must last from 2 to 3600 whole seconds", {
      hint: "correct GARBOARD_LOCK_SECONDS, or unset it.",
    });
  }
  const scheme = /^\w+:\/\/|^s3:/i.exec(location)?.[0];
  if (scheme && scheme !== "s3://") {
    throw new GarboardError("invalid-option", `a state store cannot start with ${scheme}`, {
      hint: "give the path of a folder, or s3://bucket/prefix.",
    });
  }
  const store = scheme ? new S3Store(location, seconds) : new FolderStore(resolve(location), seconds);
  return new SealedStore(store, { identity: identityOf(options), recipients });
}
