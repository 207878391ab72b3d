import { start } from "./run.js";

/** A network namespace with loopback and no route out. `inside` wraps a command to run there. */
export async function closedNetwork() {
  const holder = start(["unshare", "--net", "sh", "-ec", "ip link set lo up; echo ready >&2; exec sleep infinity"]);
  await holder.until(/ready/);
  return {
    inside: (...command) => ["nsenter", `--net=/proc/${holder.child.pid}/ns/net`, ...command],
    stop: () => holder.child.kill("SIGKILL"),
  };
}
