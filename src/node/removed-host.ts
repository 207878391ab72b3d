import { asset } from "../os/files.ts";
import { file, lines, type NodeFile, SCRIPTS } from "./input.ts";

/** They keep the kubelet from starting on a host that the cluster removed while it was off. No restart is needed. */
export function removedHostFiles(): NodeFile[] {
  const condition = lines("[Service]", `ExecCondition=/bin/sh ${SCRIPTS}/is-member.sh`);
  return [
    file(`${SCRIPTS}/is-member.sh`, asset("node/is-member.sh"), 0o644),
    file("/etc/systemd/system/kubelet.service.d/05-garboard-member.conf", condition, 0o600),
  ];
}
