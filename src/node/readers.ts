import { posix } from "node:path";
import { memoize } from "../os/memoize.ts";
import { componentsOn, isService } from "./components/index.ts";
import { pathsIn } from "./flags.ts";
import type { NodeInput, RestartTarget } from "./input.ts";
import { hostPathOf, isWithin, PATCHES, type PodSettings } from "./static-pods.ts";

// Which programs read a file of the user's, and so must restart when it changes.

/** By path on the host. The content of a file from the image is not known. */
export type UserFiles = ReadonlyMap<string, string | Buffer | undefined>;

export interface Reader {
  restarts: RestartTarget;
  /** The files and folders on the host that it reads. */
  paths: Set<string>;
  /** For a static pod: the user's files that it names, and that no volume covers. */
  unmounted: string[];
}

const LARGEST_CONFIG = 2 ** 18;

/** All that could be a path, in a config file of any format. */
const wordsIn = memoize((content: string | Buffer): string[] => {
  const text = content.length > LARGEST_CONFIG ? "" : content.toString().replace(/^\s*#.*/gm, "");
  const words = text.match(/[^\s"',=:;[\]{}]+/g) ?? [];
  const phrases = [...text.matchAll(/"([^"\n]+)"|'([^'\n]+)'|: +(\/.+)/g)].map((match) => match.slice(1).join(""));
  // systemd puts a dash before a file that need not exist.
  return [...new Set([...words, ...phrases].map((word) => word.replace(/^-\//, "/")))];
});

/** Follows `named`, which are paths as the program sees them, through every file of the user's that names another. */
function follow(restarts: RestartTarget, named: string[], files: UserFiles, pod?: PodSettings): Reader {
  const reader: Reader = { restarts, paths: new Set(), unmounted: [] };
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

export function serviceReaders(input: NodeInput, files: UserFiles): Reader[] {
  return componentsOn(input)
    .filter(isService)
    .map(({ name, unit, reads }) =>
      follow(name, [`/etc/systemd/system/${unit}.service.d`, ...(reads?.(input) ?? [])], files),
    );
}

/** What restarts when the file at this path comes, changes or goes. */
export function restartsFor(readers: Reader[], path: string, hasStaticPods: boolean): RestartTarget[] {
  if (path.startsWith(`${PATCHES}/kubeletconfiguration`)) return ["kubelet"];
  if (isWithin(path, PATCHES))
    return hasStaticPods ? [path.startsWith(`${PATCHES}/etcd`) ? "etcd" : "control-plane"] : [];
  const reading = readers.filter(({ paths }) => [...paths].some((place) => isWithin(path, place)));
  return [...new Set(reading.map(({ restarts }) => restarts))];
}
