import { GarboardError } from "../errors.ts";
import type { ImageCache } from "../image/cache.ts";
import { ANNOTATION } from "../image/format.ts";
import { OWN_ARCHITECTURE } from "../image/host-tools.ts";
import { ownNodejs } from "../image/nodejs.ts";
import { LayoutWriter } from "../image/writer.ts";
import { asset, type FileSlice, sha256 } from "../os/files.ts";
import type { TarEntry } from "../os/tar.ts";

// The controller's container image: its bundled code, and the Node that runs garboard. Nothing is downloaded.

const CODE = "../dist/bin/controller.cjs";

export function ownImage(): { reference: string; tag: string } {
  const tag = sha256([asset(CODE), process.version, OWN_ARCHITECTURE].join()).slice(0, 16);
  return { reference: `localhost/garboard/federation:${tag}`, tag };
}

/** An OCI archive, from the cache or built into it, and the digest of its manifest. */
export async function buildImage(
  cache: ImageCache,
  signal: AbortSignal,
): Promise<{ archive: FileSlice; digest: string }> {
  if (process.platform !== "linux") {
    throw new GarboardError("refused", "the controller's image is built on Linux", {
      hint: "run `garboard federation image` on such a machine, push the result, and name it in `controllerImage`.",
    });
  }
  const { reference } = ownImage();
  const build = async () => {
    // At its own path, a Node that finds its libraries relative to itself still does.
    const { path: node, program, libraries, builtins } = await ownNodejs();
    const entries: TarEntry[] = [
      { name: node.slice(1), content: program, mode: 0o755 },
      ...[...libraries, ...builtins].sort().map((file) => ({ name: file.slice(1), file, mode: 0o755 })),
      { name: "controller.cjs", content: asset(CODE) },
    ];
    const entrypoint = [node, "--use-bundled-ca", "/controller.cjs"];
    const layers = [{ name: "federation", entries, container: { reference, entrypoint } }];
    const config = {
      architecture: OWN_ARCHITECTURE,
      os: "linux" as const,
      kubernetes: "",
      components: [],
      kubeadm: {},
    };
    const [layer] = await new LayoutWriter(cache.folder, signal).layers({ config, layers });
    if (!layer) throw new Error("no layer was written");
    return layer;
  };
  const key = ["federation", reference];
  const known = await cache.once(key, build);
  const layer = (await cache.dropDamaged([known.digest])) > 0 ? await cache.once(key, build) : known;
  return { archive: cache.blobs.slice(layer), digest: layer.annotations?.[ANNOTATION.digest] ?? "" };
}
