import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { retry } from "../engine/retry.ts";
import { GarboardError, hasCode, type Problem } from "../errors.ts";
import { type FileSlice, ifExists } from "../os/files.ts";
import { type OnProgress, type Report, reportBytes, withProgress } from "../os/progress.ts";
import { showPlace } from "../spec/places.ts";
import type { Reference } from "../spec/reference.ts";
import type { Secrets } from "../spec/secrets.ts";
import type { Mirror, SourceSettings } from "../spec/sources.ts";
import { ImageCache } from "./cache.ts";
import type { Descriptor } from "./format.ts";
import { ATTEMPTS, cannotReach, Http, type Request, type Response, readBody, refusal } from "./http.ts";
import { dockerFolder, dockerLogin, type Login } from "./logins.ts";
import { mirrorsOf, original, originOf } from "./origins.ts";
import { Repository } from "./repository.ts";

export interface ImageStoreOptions extends Pick<SourceSettings, "mirrors" | "registries"> {
  /** The cache folder. */
  cache: string;
  signal: AbortSignal;
  secrets: Secrets;
  caFiles?: readonly string[] | undefined;
  /** No registry has TLS, unless its entry says otherwise. */
  plainHttp?: boolean | undefined;
  /** Resolve tags and unpinned URLs again, and rebuild stock images. */
  refresh?: boolean | undefined;
  onStage(message: string): void;
  onWarning(problem: Problem): void;
  onProgress?: OnProgress | undefined;
}

type Open = (headers: Request["headers"]) => Promise<Response>;

function isBrokenConnection(error: unknown): boolean {
  return /^(UND_ERR|HPE_|ECONN|ETIMEDOUT)/.test(String((error as { code?: string }).code));
}

/** Fetches files and blobs from web servers and registries, through the cache. */
export class ImageStore {
  readonly options: ImageStoreOptions;
  readonly cache: ImageCache;
  private readonly http: Http;
  private readonly logins = new Map<string, Promise<Login | undefined>>();
  private readonly downloads = new Map<string, Promise<FileSlice>>();

  constructor(options: ImageStoreOptions) {
    const { cache, signal, caFiles = [], onStage } = options;
    this.options = options;
    this.cache = new ImageCache(cache, signal);
    this.http = new Http({ signal, caFiles: [...caFiles], onWait: onStage });
  }

  close(): Promise<void> {
    return this.http.close();
  }

  /** A small file, whole. A mirror does not get the `authorization`. */
  read(url: string, limit: number, authorization?: string): Promise<Buffer> {
    const headers = authorization && this.mirrored(url) === url ? { authorization } : {};
    const attempt = async (): Promise<Buffer> => {
      const response = await this.get({ url, headers });
      if (response.status !== 200) throw await refusal(response);
      return readBody(response, limit);
    };
    return retry(attempt, { signal: this.options.signal, attempts: ATTEMPTS });
  }

  download(url: string, digest: string): Promise<FileSlice> {
    const name = showPlace(this.mirrored(url));
    return this.receive({ digest }, name, (headers) => this.get({ url, headers, isPinned: true }));
  }

  blob(repository: Repository, { digest, size }: Descriptor): Promise<FileSlice> {
    return this.receive({ digest, size }, `a layer of ${repository.name}`, (headers) =>
      repository.blob(digest, headers),
    );
  }

  /** The registry itself, to push to. */
  target({ host, repository }: Reference): Promise<Repository> {
    return this.repository(original(host), repository, "pull,push");
  }

  /** Reads from each of the registry's mirrors in order, or without any, from the registry. */
  async pull<T>({ host, repository }: Reference, read: (from: Repository) => Promise<T>): Promise<T> {
    const mirrors = mirrorsOf(this.options.registries, host);
    const [last = original(host)] = mirrors.splice(-1);
    for (const mirror of mirrors) {
      try {
        return await read(await this.repository(mirror, repository, "pull"));
      } catch (error) {
        if (!hasCode(error, "unreachable", "not-found")) throw error;
      }
    }
    return read(await this.repository(last, repository, "pull"));
  }

  private async repository(mirror: Mirror, path: string, actions: "pull" | "pull,push"): Promise<Repository> {
    const { host, prefix } = mirror;
    const { plainHttp = this.options.plainHttp } = this.options.registries?.[host] ?? {};
    const place = {
      origin: originOf(mirror, plainHttp),
      path: `${prefix}/${path}`.slice(1),
      caFiles: await this.caFiles(host),
      login: () => this.login(host),
    };
    return new Repository(this.http, place, actions);
  }

  private async caFiles(host: string): Promise<string[]> {
    const files = [this.options.registries?.[host]?.caFile ?? []].flat();
    for (const folder of ["/etc/docker", dockerFolder()].map((base) => join(base, "certs.d", host))) {
      const names = (await ifExists(readdir(folder))) ?? [];
      files.push(...names.filter((name) => name.endsWith(".crt")).map((name) => join(folder, name)));
    }
    return files;
  }

  private login(host: string): Promise<Login | undefined> {
    const { registries, secrets, signal } = this.options;
    const { username, password } = registries?.[host] ?? {};
    const find = async (): Promise<Login | undefined> =>
      username ? { username, password: await secrets.reveal(password) } : dockerLogin(host, signal);
    const login = this.logins.get(host) ?? find();
    this.logins.set(host, login);
    return login;
  }

  private mirrored(url: string): string {
    const trim = (text: string): string => text.replace(/\/$/, "");
    const [from, to] = Object.entries(this.options.mirrors ?? {})
      .filter(([start]) => `${url}/`.startsWith(`${trim(start)}/`))
      .sort(([a], [b]) => b.length - a.length)[0] ?? ["", ""];
    return trim(to) + url.slice(trim(from).length);
  }

  /** A request to a web server, or to its mirror. The caller must read or dump the body. */
  async get(request: Request): Promise<Response> {
    const url = this.mirrored(request.url);
    return this.http.send({ ...request, url }, await this.caFiles(new URL(url).host));
  }

  private receive(blob: { digest: string; size?: number }, name: string, get: Open): Promise<FileSlice> {
    const { signal, onProgress } = this.options;
    let total = blob.size;
    const open = async (wanted: number): Promise<{ offset: number; body: AsyncIterable<Buffer> }> => {
      const response = await get(wanted > 0 ? { range: `bytes=${wanted}-` } : {});
      const isRest = response.status === 206 && response.header("content-range").startsWith(`bytes ${wanted}-`);
      if (isRest || response.status === 200) {
        const [offset, length] = [isRest ? wanted : 0, Number(response.header("content-length"))];
        total ??= length > 0 ? offset + length : undefined;
        return { offset, body: response.body };
      }
      const error = await refusal(response);
      return wanted > 0 && [206, 416].includes(response.status) ? open(0) : Promise.reject(error);
    };
    // Attempts that get further are not counted, so a link that keeps breaking still ends in a whole file.
    let [furthest, stalls] = [0, 0];
    const attempt = (report: Report): Promise<FileSlice> =>
      this.cache.blobs
        .receive({
          ...blob,
          name,
          onReceived: (bytes) => reportBytes(report, bytes, total),
          open(offset) {
            stalls = offset > furthest ? 0 : stalls + 1;
            furthest = Math.max(furthest, offset);
            return open(offset);
          },
        })
        .catch((error: unknown) => {
          if (!isBrokenConnection(error)) throw error;
          const { hint } = cannotReach(name, error);
          throw new GarboardError("unreachable", `${name} keeps breaking off`, { hint, transient: stalls < ATTEMPTS });
        });
    const download =
      this.downloads.get(blob.digest) ??
      withProgress(onProgress, name, (report) => retry(() => attempt(report), { signal, firstDelay: 50 }));
    this.downloads.set(blob.digest, download);
    return download.finally(() => this.downloads.delete(blob.digest));
  }
}
