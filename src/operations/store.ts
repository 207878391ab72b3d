import { resolve } from "node:path";
import { GarboardError } from "../errors.ts";
import { folders } from "../os/folders.ts";
import { FolderStore } from "../state/folder-store.ts";
import type { Store } from "../state/store.ts";
import type { Options } from "./types.ts";

export function openStore(options: Options): Store {
  const location = options.state ?? (process.env.GARBOARD_STATE || folders(options.home).state);
  if (/^\w+:\/\//.test(location)) {
    throw new GarboardError("invalid-option", `${location} is not a folder`, { hint: "give the path of a folder." });
  }
  return new FolderStore(resolve(location));
}
