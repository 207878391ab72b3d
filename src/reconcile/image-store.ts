import { setMaxListeners } from "node:events";
import { GarboardError } from "../errors.ts";
import { ImageStore } from "../image/store.ts";
import { folders } from "../os/folders.ts";
import { webUrl } from "../spec/fields.ts";
import { REGISTRY_HOST } from "../spec/reference.ts";
import { Secrets } from "../spec/secrets.ts";
import { parseMirror, type SourceSettings } from "../spec/sources.ts";
import type { Options } from "./types.ts";

export interface NetworkOptions extends Options {
  /** CAs to trust, besides the system's. */
  caFiles?: readonly string[] | undefined;
  /** Registries have no TLS. */
  plainHttp?: boolean | undefined;
  /** By the start of a URL, or by a registry's host: what to ask in its place. */
  mirrors?: Record<string, string> | undefined;
  /** Ask again what tags, unpinned URLs and versions without a patch stand for. */
  refresh?: boolean | undefined;
}

/** Lends `use` an image store. The options' mirrors win over the `settings` of a file. */
export async function withImageStore<T>(
  options: NetworkOptions,
  settings: SourceSettings & { secrets?: Secrets },
  use: (imageStore: ImageStore) => Promise<T>,
): Promise<T> {
  options.signal?.throwIfAborted();
  const [mirrors, registries] = [{ ...settings.mirrors }, { ...settings.registries }];
  for (const [from, to] of Object.entries(options.mirrors ?? {})) {
    if (webUrl.safeParse(from).success && webUrl.safeParse(to).success) mirrors[from] = to;
    else if (REGISTRY_HOST.test(from) && parseMirror(to)) registries[from] = { ...registries[from], mirrors: [to] };
    else {
      throw new GarboardError("invalid-option", `the mirror for ${from} cannot be read`, {
        hint: "write URL=URL for downloads, or HOST=HOST[/PATH] for a registry.",
      });
    }
  }
  // One failure ends the transfers that run beside it.
  const ended = new AbortController();
  const signal = AbortSignal.any([ended.signal, ...(options.signal ? [options.signal] : [])]);
  setMaxListeners(0, signal);
  const imageStore = new ImageStore({
    ...options,
    ...{ mirrors, registries, signal, cache: folders(options.home).cache, secrets: settings.secrets ?? new Secrets() },
    onStage: (message) => options.onEvent?.({ type: "stage", message }),
    onWarning: (problem) => options.onEvent?.({ type: "warning", problem }),
  });
  try {
    return await use(imageStore);
  } finally {
    ended.abort();
    await imageStore.close();
  }
}
