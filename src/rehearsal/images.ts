import { join } from "node:path";
import { performInto } from "../cluster/steps/backup.ts";
import { GarboardError, hasCode, messageOf } from "../errors.ts";
import { Blobs } from "../image/blobs.ts";
import { containerLayers } from "../image/containers.ts";
import { ANNOTATION, type Descriptor } from "../image/format.ts";
import { OWN_ARCHITECTURE } from "../image/host-tools.ts";
import type { ClusterImage, Layer } from "../image/image.ts";
import { LayoutWriter } from "../image/writer.ts";
import { sha256, withScratch } from "../os/files.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { extractFiles } from "../os/tar.ts";
import { withImageStore } from "../reconcile/image-store.ts";
import { quietly } from "../reconcile/quietly.ts";
import type { Session } from "../reconcile/session.ts";
import type { Cluster } from "../spec/cluster.ts";
import { containerReference } from "../spec/reference.ts";
import type { HostRecord } from "../state/state.ts";
import { STAND_IN_IMAGE } from "./stand-ins.ts";

// The container images that a twin gets beyond the cluster image's. They lie in its folder, and are erased with it.

export type ImageSource = "nodes" | "registry";

const BUSYBOX = "opt/garboard/bin/busybox";

export function ownLayers({ variants }: ClusterImage): Layer[] {
  const variant = variants.find(({ architecture }) => architecture === OWN_ARCHITECTURE);
  if (variant) return variant.layers;
  const hint = `rehearse on a machine of the hosts' architecture, or add ${OWN_ARCHITECTURE} to \`architectures\`.`;
  throw new GarboardError("refused", `the cluster image has nothing for this machine's ${OWN_ARCHITECTURE}`, { hint });
}

export function referencesIn(layers: Layer[]): string[] {
  return layers.flatMap(({ container }) => container?.reference ?? []);
}

export function withLayers(image: ClusterImage, layers: Layer[]): ClusterImage {
  return {
    ...image,
    variants: image.variants.map((variant) => ({ ...variant, layers: [...variant.layers, ...layers] })),
  };
}

function layerOf(descriptor: Descriptor, blobs: Blobs): Layer {
  const [reference = "", digest = ""] = [ANNOTATION.reference, ANNOTATION.digest].map(
    (key) => descriptor.annotations?.[key],
  );
  const name = `twin-${sha256(reference).slice(0, 12)}`;
  return {
    name,
    descriptor,
    digest: descriptor.digest,
    content: blobs.slice(descriptor),
    controlPlaneOnly: false,
    container: { reference, digest },
  };
}

/** Made of the static busybox that every cluster image has. */
export function standInLayer(image: ClusterImage, folder: string): Promise<Layer> {
  const base = ownLayers(image).find(({ name }) => name === "base");
  if (!base) throw new GarboardError("bad-image", "the cluster image has no layer base", { hint: "build it again." });
  return withScratch(folder, async (scratch) => {
    const file = (await extractFiles(base.content, [BUSYBOX], scratch, "the image's layer base")).get(BUSYBOX) ?? "";
    const entries = [
      { name: "bin/busybox", file, mode: 0o755 },
      ...["sh", "httpd", "sleep"].map((name) => ({ name: `bin/${name}`, link: "busybox" })),
      { name: "www/index.html", content: "a stand-in\n" },
    ];
    const content = { name: "stand-in", entries, container: { reference: STAND_IN_IMAGE } };
    return layerOf(await new LayoutWriter(folder).assembled(content, OWN_ARCHITECTURE), new Blobs(folder));
  });
}

export interface Fetched {
  layers: Layer[];
  /** Those that their registry says it does not have. */
  missing: string[];
}

/** `holders` has, for each image that is wanted, hosts of production that run it. This machine does the fetching. */
export function fetchImages(
  production: Session,
  { spec }: Cluster,
  sources: readonly ImageSource[],
  holders: Map<string, readonly HostRecord[]>,
  folder: string,
): Promise<Fetched> {
  const { options, signal, emit, secrets } = production;
  return withImageStore({ ...options, home: folder, signal, onEvent: emit }, { ...spec, secrets }, async (store) => {
    const fetched: Fetched = { layers: [], missing: [] };
    const pack = async (name: string, files: string[]): Promise<Layer> => {
      const [descriptor] = await containerLayers(store, name, files, [OWN_ARCHITECTURE]);
      return layerOf(descriptor as Descriptor, store.cache.blobs);
    };
    const fromNode = (name: string, host: HostRecord): Promise<Layer> =>
      withScratch(folder, async (scratch) => {
        const [file, args] = [join(scratch, "image.tar"), ["image", name, `linux/${OWN_ARCHITECTURE}`]];
        await performInto(file, (output) => quietly(production, host, { script: "copy-out", args, output }));
        return pack(name, [file]);
      });
    await mapAtOnce(
      2,
      [...holders].filter(([name]) => containerReference(name)),
      async ([name, hosts]) => {
        const attempts = [
          ...(sources.includes("nodes") ? hosts.slice(0, 2).map((host) => () => fromNode(name, host)) : []),
          ...(sources.includes("registry") ? [() => pack(name, [])] : []),
        ];
        let failure: unknown;
        for (const attempt of attempts) {
          try {
            return void fetched.layers.push(await attempt());
          } catch (error) {
            signal.throwIfAborted();
            if (!(error instanceof GarboardError) || error.code === "disk-full") throw error;
            failure = error;
          }
        }
        if (hasCode(failure, "not-found") && hosts.length === 0) fetched.missing.push(name);
        if (failure)
          emit({ type: "warning", problem: { message: `the twin cannot have ${name}: ${messageOf(failure)}` } });
      },
    );
    return fetched;
  });
}
