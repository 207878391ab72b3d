import type { UserContent } from "../../node/input.ts";
import { sha256 } from "../../os/files.ts";
import type { Cluster, NodeSettings } from "../../spec/cluster.ts";
import type { Role } from "../../spec/schema.ts";

// A host that does not answer cannot be compared with its bundle. These digests tell whether it has missed a change.

/** Gives the digest of all that the file asks of one host. `image` is the image's digest. */
export function askedOf(
  { spec, kubeadm }: Cluster,
  content: UserContent,
  image: string,
): (role: Role, settings: NodeSettings) => string {
  const { api, network, registry, proxy, etcd, registries } = spec;
  const { cluster, init, ...everywhere } = kubeadm;
  const { files, ...secrets } = content;
  const digests = new Map([...files].map(([path, bytes]) => [path, sha256(bytes)]));
  const common = sha256(JSON.stringify([network, registry, registries, proxy, secrets, everywhere, image]));
  const byRole = { worker: common, "control-plane": sha256(JSON.stringify([common, api, etcd, cluster, init])) };
  // Hosts share their group's entries, which may be large.
  const seen = new Map<unknown, string>();
  const digestOf = (entry: NodeSettings["files"][number]): string => {
    const digest = seen.get(entry) ?? sha256(JSON.stringify({ ...entry, from: digests.get(entry.from ?? "") }));
    seen.set(entry, digest);
    return digest;
  };
  return (role, { ssh: _, scripts: __, files: own, ...rest }) =>
    sha256(JSON.stringify([byRole[role], own.map(digestOf), rest])).slice(0, 16);
}
