import { posix } from "node:path";
import { memoize } from "../os/memoize.ts";
import { textsIn } from "../spec/masked.ts";
import type { NodeInput, Part } from "./input.ts";
import { chosenKubeletSettings, kubeletFlags } from "./kubeadm.ts";
import { hostPathOf, isWithin, PATCHES, type PodSettings } from "./static-pods.ts";
import { UNITS } from "./units.ts";

// Which programs read a file of the user's, and so must restart when it changes.

/** By path on the host. The content of a file from the image is not known. */
export type UserFiles = ReadonlyMap<string, string | Buffer | undefined>;

export interface Reader {
  part: Part;
  /** The files and folders on the host that it reads. */
  paths: Set<string>;
  /** For a static pod: the user's files that it names, and that no volume covers. */
  unmounted: string[];
}

const LARGEST_CONFIG = 2 ** 18;

/** Go reads every file in these, once. */
const TRUSTED_CAS = ["/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted"];

/** All that could be a path, in a config file of any format. */
const wordsIn = memoize((content: string | Buffer): string[] => {
  const text = content.length > LARGEST_CONFIG ? "" : content.toString().replace(/^\s*#.*/gm, "");
  const words = text.match(/[^\s"',=:;[\]{}]+/g) ?? [];
  const phrases = [...text.matchAll(/"([^"\n]+)"|'([^'\n]+)'|: +(\/.+)/g)].map((match) => match.slice(1).join(""));
  // systemd puts a dash before a file that need not exist.
  return [...new Set([...words, ...phrases].map((word) => word.replace(/^-\//, "/")))];
});

/** The absolute paths in settings' values, of which one may hold several. */
function pathsIn(values: string[]): string[] {
  const all = values.flatMap((value) => [value, ...value.split(/[,:=]/)]);
  return all.filter((value) => /^\/[^/]/.test(value)).map((value) => posix.resolve(value));
}

/** Follows `named`, which are paths as the program sees them, through every file of the user's that names another. */
function follow(part: Part, named: string[], files: UserFiles, pod?: PodSettings): Reader {
  const reader: Reader = { part, paths: new Set(), unmounted: [] };
  const visited = new Set<string>();
  const queue = new Set(named);
  for (const seen of queue) {
    const mounted = pod && hostPathOf(pod, seen);
    const place = mounted ?? seen;
    reader.paths.add(place);
    for (const [path, content] of files) {
      if (!isWithin(path, place) || visited.has(path)) continue;
      visited.add(path);
      if (pod && !mounted) reader.unmounted.push(path);
      const folder = posix.dirname(seen + path.slice(place.length));
      for (const word of content ? wordsIn(content) : []) {
        const next = posix.resolve(folder, word);
        // A word such as /var or /api is more likely a pattern or a URL's path than a folder that is read.
        const isFolder = /^\/[^/]+\/[^/]/.test(word);
        if (isFolder || files.has((pod && hostPathOf(pod, next)) ?? next)) queue.add(next);
      }
    }
  }
  return reader;
}

export function podReader(pod: PodSettings, files: UserFiles): Reader {
  const values = [...pod.flags, ...pod.variables].map(({ value }) => value);
  const trusted = ["etcd", "kube-scheduler"].includes(pod.component) ? [] : ["/etc/ssl/certs"];
  const named = [...pathsIn([...values, ...pod.volumes.map(({ mountPath }) => mountPath)]), ...trusted];
  return follow(pod.component === "etcd" ? "etcd" : "components", named, files, pod);
}

/** The kubelet, containerd, and those of garboard's services that are in `parts`. */
export function serviceReaders(input: NodeInput, parts: Set<Part>, files: UserFiles): Reader[] {
  const kubelet = [...textsIn(chosenKubeletSettings(input)), ...kubeletFlags(input).map(({ value }) => value)];
  const own: Partial<Record<Part, string[]>> = {
    kubelet: ["/etc/default/kubelet", ...pathsIn(kubelet)],
    containerd: ["/etc/containerd/conf.d", ...TRUSTED_CAS],
  };
  return (Object.entries(UNITS) as [Part, string][])
    .filter(([part]) => parts.has(part))
    .map(([part, unit]) => follow(part, [`/etc/systemd/system/${unit}.service.d`, ...(own[part] ?? [])], files));
}

/** What restarts when the file at this path comes, changes or goes. */
export function partsReading(readers: Reader[], path: string, isControlPlane: boolean): Part[] {
  if (path.startsWith(`${PATCHES}/kubeletconfiguration`)) return ["kubelet"];
  if (isWithin(path, PATCHES))
    return isControlPlane ? [path.startsWith(`${PATCHES}/etcd`) ? "etcd" : "control-plane"] : [];
  const reading = readers.filter(({ paths }) => [...paths].some((place) => isWithin(path, place)));
  return [...new Set(reading.map(({ part }) => part))];
}
