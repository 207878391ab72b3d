// One round of the unit garboard-snapshots, on a control plane. It prints the seconds until the next.
// Arguments: `round` or `check`, and the node's name.
import { HOST_FOLDER } from "../backup/names.ts";
import { HostSchedule } from "../backup/schedule.ts";
import { messageOf } from "../errors.ts";

async function main([verb, node = ""]: string[]): Promise<void> {
  const stop = new AbortController();
  process.once("SIGTERM", () => stop.abort(new Error("stopped")));
  const place = {
    node,
    config: "/etc/kubernetes/bootstrap/backup",
    notes: "/var/lib/garboard/schedule",
    backups: HOST_FOLDER,
    shared: ["/var/lib", "/var/lib/etcd", "/var/lib/kubelet", "/var/lib/containerd"],
    script: "/opt/garboard/scripts/take-snapshot.sh",
  };
  const schedule = await HostSchedule.open(place, stop.signal);
  if (verb === "check") await schedule.check();
  else process.stdout.write(`${Math.ceil((await schedule.round()) / 1000)}\n`);
}

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
main(process.argv.slice(2)).catch((error: unknown) => {
  process.stderr.write(`${messageOf(error)}\n`);
  process.exitCode = 1;
});
