import { toYaml } from "../kube/yaml.ts";
import { asset } from "../os/files.ts";
import { hasDefault } from "../spec/new-defaults.ts";
import { STATIC_PODS } from "../spec/overrides.ts";
import { CONFIG, file, type NodeFile, type NodeInput, SCRIPTS } from "./input.ts";

// Pods are confined by the host's own policy. Also while it is permissive, so that `setenforce 1` changes nothing here.

const LOADER = `${SCRIPTS}/selinux.sh`;

type Subject = Pick<NodeInput, "cluster" | "status"> & { profile: Pick<NodeInput["profile"], "selinuxPolicy"> };

export function confinesPods(subject: Subject): boolean {
  return subject.profile.selinuxPolicy !== undefined && hasDefault(subject, "selinux");
}

/** container-selinux has domains for containerd and the kubelet, which their files' labels lead to. */
function needsModule(subject: Subject): boolean {
  return confinesPods(subject) && subject.profile.selinuxPolicy === "reference";
}

export function moduleFiles(subject: Subject): NodeFile[] {
  if (!needsModule(subject)) return [];
  return [
    file("/etc/selinux/garboard.cil", asset("node/garboard.cil"), 0o644, "system"),
    file(LOADER, asset("node/selinux.sh"), 0o755, "system"),
  ];
}

/** The line that makes the unit of `system` load the module. */
export function moduleLoader(subject: Subject): string | false {
  return needsModule(subject) && `ExecStart=/bin/sh ${LOADER}`;
}

/** The line that puts a daemon in the module's domain. */
export function unitContext(subject: Subject): string | false {
  return needsModule(subject) && "SELinuxContext=system_u:system_r:garboard_t:s0";
}

/** Static pods read the cluster's keys, and labels that let a confined pod do so would let every pod with a hostPath. */
export function staticPodPatches(subject: Subject): NodeFile[] {
  if (!confinesPods(subject)) return [];
  const patch = toYaml({ spec: { securityContext: { seLinuxOptions: { type: "spc_t" } } } });
  return STATIC_PODS.map((name) =>
    file(`${CONFIG}/patches/${name}-selinux+strategic.yaml`, patch, 0o644, "control-plane"),
  );
}
