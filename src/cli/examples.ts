import type { CommandUnknownOpts as Command } from "@commander-js/extra-typings";

/** Each is shown in the help of the command that it runs. The providers add theirs for `init`. */
export const EXAMPLES = [
  "init",
  "validate -f cluster.yaml",
  "plan -f cluster.yaml",
  "plan -f cluster.yaml --out change.plan",
  "plan -f cluster.yaml --graph",
  "plan -f cluster.yaml -o markdown",
  "apply -f cluster.yaml",
  "apply -f cluster.yaml --yes --lock-timeout 30m",
  "apply --plan change.plan --report run.html",
  "rehearse -f cluster.yaml --out change.plan",
  "rehearse -f cluster.yaml --from prod.tar",
  "rehearse -f cluster.yaml --images nodes --check ./smoke-test",
  "rehearse --erase",
  "adopt --draft ops@10.0.0.11 --name prod",
  "adopt -f cluster.yaml",
  "status prod",
  "status prod -o prometheus",
  "list -o json",
  "kubeconfig prod --merge",
  "kubeconfig prod --emergency",
  "delete prod",
  "access grant prod --user ann --role edit --namespace shop --ttl 30d",
  "access grant prod --group developers --role view",
  "access list prod",
  "access revoke prod --user ann",
  "ssh prod cp-1",
  "ssh prod cp-1 -- uptime",
  "exec prod --group workers -- df -h /var/lib",
  "exec prod -- sh -c 'journalctl -u kubelet | tail -n 3'",
  "reboot prod",
  "reboot prod --group workers --yes",
  "diagnose prod --out support.tar.gz",
  "audit prod",
  "audit prod --all --group workers",
  "etcd backup prod --out prod.tar",
  "etcd list prod",
  "etcd list prod --from s3://backups/clusters",
  "etcd draft --from prod.tar",
  "etcd restore -f cluster.yaml --from prod.tar",
  "certs list prod",
  "certs renew prod",
  "certs rotate-ca prod --pause",
  "keys rotate prod",
  "bundle create prod --group workers --out worker.tar",
  "bundle inspect worker.tar",
  "bundle list prod",
  "bundle revoke prod k3x9ab",
  "bundle expel prod edge-1",
  "federation list",
  "federation image --out controller.tar",
  "history prod",
  "history prod 2",
  "history prod 2 --diff",
  "state copy --to s3://team/clusters",
  "state refresh prod",
  "state unlock prod",
  "image build --kubernetes 1.36 --out kubernetes.tar",
  "image build -f recipe.yaml",
  "image list",
  "image inspect shop:1",
  "image push shop:1 registry.example.com/shop:1",
  "image pull registry.example.com/shop:1",
  "image save shop:1 --out shop.tar",
  "image load shop.tar",
  "image remove shop:1",
  "import Clusterfile",
  "completion bash",
];

const FIRST_STEPS = ["init", "apply -f cluster.yaml", "kubeconfig demo --merge", "help apply"];

/** The words that lead to a command, such as `etcd backup`. Empty for the program itself. */
export function commandPath(command: Command): string {
  return command.parent ? `${commandPath(command.parent)} ${command.name()}`.trimStart() : "";
}

/** What follows a command's help. */
export function examplesOf(command: Command): string {
  const path = commandPath(command);
  const own = EXAMPLES.filter((example) => `${example} `.startsWith(`${path} `));
  const lines = (path === "" ? FIRST_STEPS : own).map((example) => `  garboard ${example}`);
  return lines.length > 0 ? ["", "Examples:", ...lines].join("\n") : "";
}
