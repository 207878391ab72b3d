import { createHash } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { rename, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { gunzipSync, gzipSync } from "node:zlib";
import { GarboardError } from "../errors.ts";
import { toYaml } from "../kube/yaml.ts";
import { lines } from "../node/input.ts";
import { dig } from "../os/data.ts";
import { ifExists, readSlice, withScratch } from "../os/files.ts";
import { packTar, type TarEntry } from "../os/tar.ts";
import { parseDocuments, readSource } from "../spec/yaml.ts";
import { ageEncrypter, readIdentity } from "../state/age.ts";
import { type About, aboutSchema, formatMode, READABLE_FORMATS } from "./about.ts";
import { checkFraming, isWholeScript, isWholeUserData, seal } from "./damage.ts";

// A bundle on disk: a tar, that tar encrypted, or cloud-init user data around it.

export interface Form {
  cloudInit?: boolean | undefined;
  recipients?: readonly string[] | undefined;
}

const FOLDER = "/run/garboard-bundle";

/** Digests do not compress, and user data has little room. So the machine makes SHA256SUMS, which bootstrap.sh pins. */
function cloudConfig(tar: Buffer): string {
  const file = {
    path: `${FOLDER}/bundle.tar`,
    permissions: "0600",
    encoding: "gz+b64",
    content: gzipSync(tar, { level: 9, memLevel: 9 }).toString("base64"),
  };
  const cleanUp = `rm -f ${file.path}; . ${FOLDER}/common.sh; remove_tree ${FOLDER}`;
  const listed = "find * -type f ! -name bootstrap.sh ! -name bundle.tar ! -name SHA256SUMS";
  const script = [
    ...[`cd ${FOLDER}`, "chmod 700 .", `trap '${cleanUp}' EXIT`, `tar -xf ${file.path}`],
    ...[`${listed} | LC_ALL=C sort | xargs sha256sum >SHA256SUMS`, "sh bootstrap.sh"],
  ].join("; ");
  return seal(`#cloud-config\n${toYaml({ write_files: [file], runcmd: [["sh", "-ec", script]] })}`);
}

/** Writes it whole or not at all, for its owner alone. `beforeItAppears` runs once nothing else can fail. */
export async function writeBundle(
  entries: TarEntry[],
  out: string,
  form: Form,
  signal: AbortSignal,
  beforeItAppears: () => Promise<void>,
): Promise<number> {
  const encrypter = form.recipients?.length ? await ageEncrypter(form.recipients) : undefined;
  return withScratch(dirname(out), async (scratch) => {
    const draft = join(scratch, "bundle");
    const tar = await packTar(entries.filter(({ name }) => !form.cloudInit || name !== "SHA256SUMS"));
    const source = form.cloudInit
      ? [cloudConfig(await buffer(tar))]
      : ((await encrypter?.encrypt(Readable.toWeb(tar) as ReadableStream<Uint8Array>)) ?? tar);
    await pipeline(Readable.from(source), createWriteStream(draft, { mode: 0o600, flush: true }), { signal });
    await beforeItAppears();
    await rename(draft, out);
    return (await stat(out)).size;
  });
}

export interface BundleContents extends About {
  entries: { name: string; mode: string; bytes: number }[];
}

function damageOf(path: string): GarboardError {
  return new GarboardError("invalid-file", `${path} is cut off, damaged, or no bundle`, { hint: "copy it again." });
}

async function tarOf(path: string, identity: string | undefined): Promise<Readable> {
  if (!(await ifExists(stat(path)))?.isFile())
    throw new GarboardError("not-found", `${path} is not a file`, { hint: "name a bundle." });
  const start = String(await readSlice({ path, start: 0, size: 21 }));
  if (start.startsWith("#cloud-config")) {
    const text = await readSource(path);
    const content = String(dig(parseDocuments(text, path, [])[0]?.value, "write_files", 0, "content"));
    if (!isWholeUserData(text, content)) throw damageOf(path);
    return Readable.from([gunzipSync(Buffer.from(content, "base64"), { maxOutputLength: 1 << 28 })]);
  }
  if (start !== "age-encryption.org/v1") return createReadStream(path);
  if (!identity)
    throw new GarboardError("invalid-option", `${path} is encrypted`, {
      hint: "name your age key file with --identity.",
    });
  const plain = await (await readIdentity(identity)).decrypter
    .decrypt(Readable.toWeb(createReadStream(path)) as ReadableStream<Uint8Array>)
    .catch(() => {
      throw new GarboardError("invalid-option", `${identity} does not open ${path}`, {
        hint: "name the key of one of its recipients.",
      });
    });
  return Readable.from(plain);
}

/** Reads a bundle of any form to its end, and checks every byte of it. */
export async function readBundle(path: string, identity: string | undefined): Promise<BundleContents> {
  const damaged = damageOf(path);
  const extract = (await import("tar-stream")).extract();
  const entries: BundleContents["entries"] = [];
  const [sums, texts] = [new Set<string>(), new Map<string, string>()];
  const read = async (): Promise<void> => {
    for await (const entry of extract) {
      const { name, size = 0, mode = 0 } = entry.header;
      const hash = createHash("sha256");
      if (["bootstrap.sh", "bundle.json", "SHA256SUMS"].includes(name) && size < 1 << 24)
        texts.set(name, String(await buffer(entry)));
      else for await (const chunk of entry as AsyncIterable<Buffer>) hash.update(chunk);
      sums.add(`${hash.update(texts.get(name) ?? "").digest("hex")}  ${name}`);
      entries.push({ name, mode: formatMode(mode), bytes: size });
    }
  };
  let about: unknown;
  try {
    await Promise.all([pipeline(await tarOf(path, identity), checkFraming, extract), read()]);
    about = JSON.parse(texts.get("bundle.json") ?? "");
  } catch (error) {
    throw error instanceof GarboardError ? error : damaged;
  }
  const made = [...sums].filter((line) => !line.endsWith("  bootstrap.sh"));
  const listing = texts.get("SHA256SUMS") ?? lines(...made.sort((a, b) => (a.slice(64) < b.slice(64) ? -1 : 1)));
  const listed = listing.trim().split("\n");
  if (!listed.every((line) => sums.has(line))) throw damaged;
  if (!READABLE_FORMATS.includes(dig(about, "format"))) {
    throw new GarboardError("invalid-file", `${path} has the format ${dig(about, "format")}`, {
      hint: "upgrade garboard.",
    });
  }
  const parsed = aboutSchema.safeParse(about).data;
  if (!parsed || !isWholeScript(texts.get("bootstrap.sh") ?? "", listing)) throw damaged;
  return { ...parsed, entries };
}
