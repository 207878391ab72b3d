import { toYaml } from "../kube/yaml.ts";
import { hasDefault } from "../spec/new-defaults.ts";
import { holdsKeys } from "../spec/roles.ts";
import { recoverableStatus } from "../spec/status.ts";
import { gracefulShutdown } from "./graceful-shutdown.ts";
import { CONFIG, file, lines, type NodeFile, type NodeInput } from "./input.ts";
import { reservationSettings } from "./reservations.ts";

// The files that follow from the cluster's defaults. A cluster from before there were any has none of them.

/** kubeadm applies patches in the order of their names, so the host's own `kubelet` comes after these. */
export const RESERVATIONS = `${CONFIG}/patches/kubeletconfiguration-default-reservations+merge.yaml`;
const SHUTDOWN = `${CONFIG}/patches/kubeletconfiguration-default-shutdown+merge.yaml`;

/** `usersFiles` are those of `files`, with what each restarts. */
export function defaultsFiles(input: NodeInput, usersFiles: NodeFile[]): NodeFile[] {
  const dropIns = usersFiles.filter(({ restarts }) => restarts.includes("kubelet")).map((one) => String(one.content));
  const patch = (path: string, settings: object): NodeFile[] =>
    Object.keys(settings).length > 0 ? [file(path, toYaml(settings), 0o600, "kubelet")] : [];
  const shutdown = hasDefault(input, "gracefulShutdown") ? gracefulShutdown(input, dropIns) : undefined;
  const status = JSON.stringify(recoverableStatus(input));
  const all = [
    ...(hasDefault(input, "reservations") ? patch(RESERVATIONS, reservationSettings(input, dropIns)) : []),
    ...(shutdown ? [...patch(SHUTDOWN, shutdown.settings), ...shutdown.files] : []),
    // For a state that has to be rebuilt.
    ...(holdsKeys(input.node) && status !== "{}" ? [file(`${CONFIG}/status.json`, lines(status), 0o600)] : []),
  ];
  return all.filter(({ path }) => !usersFiles.some((other) => other.path === path));
}
