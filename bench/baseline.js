import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { run, start } from "../test/support/run.js";

const HOST_SCRIPT = fileURLToPath(new URL("baseline-host.sh", import.meta.url));

/** This etcd is older than kubeadm wants an external one to be. */
const LENIENT = "--ignore-preflight-errors=SystemVerification,ExternalEtcdVersion";
const ADMIN = "kubectl --kubeconfig /etc/kubernetes/admin.conf";

/** Root's multiplexed SSH to a lab's hosts. */
export async function connect(lab) {
  const sockets = await mkdtemp(join(tmpdir(), "baseline-"));
  const { identityFile, knownHostsFile } = lab.network.ssh;
  const options = [`UserKnownHostsFile=${knownHostsFile}`, "ControlMaster=auto", "ControlPersist=120", "BatchMode=yes"];
  const ssh = (host, ...rest) => [
    ...["ssh", "-F", "/dev/null", "-i", identityFile, "-S", join(sockets, host), ...options.flatMap((o) => ["-o", o])],
    ...[`root@${lab.address(host)}`, ...rest],
  ];
  return {
    on: (host, command, input) => run(lab.network.inside(...ssh(host, command)), { input }),
    send(host, command, file) {
      const remote = ssh(host, file.endsWith(".gz") ? `gzip -dc | ${command}` : command);
      return run(lab.network.inside("sh", "-c", 'exec "$@" <"$0"', file, ...remote));
    },
    async close() {
      await Promise.all(
        [...lab.machines.keys()].map((host) => start(["ssh", "-S", join(sockets, host), "-O", "exit", host]).done),
      );
      await rm(sockets, { recursive: true });
    },
  };
}

/** This CoreDNS is older than a line in kubeadm's Corefile. */
async function mendCorefile(kubectl) {
  const corefile = await kubectl("-n kube-system get configmap coredns -o yaml");
  await kubectl("replace -f -", corefile.replace(/^ *disable .*\n/gm, ""));
}

async function prepareHost({ send }, host, { files, images }, isControlPlane) {
  await send(host, "tar -xC /", files);
  await send(host, `sh -s ${images.find(({ name }) => name === "pause-image").container.reference}`, HOST_SCRIPT);
  for (const image of images.filter(({ controlPlaneOnly }) => isControlPlane || !controlPlaneOnly)) {
    await send(host, "ctr -n k8s.io images import -", image.file);
  }
}

async function joinCommand({ on }, plane) {
  return `${(await on(plane, "kubeadm token create --print-join-command")).trim()} ${LENIENT}`;
}

/** By node. `kubeadm join` may end before its Node is there, and `kubectl wait` would then fail. */
async function podRanges({ on }, plane, awaited) {
  for (const end = Date.now() + 180_000; Date.now() < end; await sleep(250)) {
    const { items } = JSON.parse(await on(plane, `${ADMIN} get nodes -o json`));
    const ranges = new Map(items.map((node) => [node.metadata.name, node.spec.podCIDR]));
    if (awaited.every((name) => ranges.get(name))) return ranges;
  }
  throw new Error(`Not all of ${awaited.join(", ")} got a pod range.`);
}

/** Gives the `added` nodes a pod network, and routes between them and all nodes. */
async function routePods(lab, ssh, plane, added) {
  const { on } = ssh;
  const ranges = await podRanges(ssh, plane, added);
  const routes = (hosts) => hosts.map((h) => `ip route add ${ranges.get(h)} via ${lab.address(h)}`).join(" && ");
  const all = [...ranges.keys()];
  await Promise.all(
    all.map((host) => {
      if (!added.includes(host)) return on(host, routes(added));
      const ipam = { type: "host-local", subnet: ranges.get(host) };
      const plugins = [{ type: "bridge", bridge: "cni0", isDefaultGateway: true, hairpinMode: true, ipam }];
      const network = JSON.stringify({ cniVersion: "1.0.0", name: "pods", plugins });
      const commands = [routes(all.filter((other) => other !== host)), "cat >/etc/cni/net.d/10-pods.conflist"];
      return on(host, commands.filter(Boolean).join(" && "), network);
    }),
  );
}

/**
 * Careful plain kubeadm over multiplexed SSH: prepare all hosts side by side, init, join control planes in turn, join
 * workers side by side, and route the pod ranges. `settings` add to kubeadm's `cluster` and `kubelet` documents.
 */
export async function plainKubeadm(lab, planes, workers, payload, settings = {}) {
  const ssh = await connect(lab);
  const { on, close } = ssh;
  const { variant } = payload;
  const [first, ...others] = planes;
  const all = [...planes, ...workers];

  await Promise.all(all.map((host) => prepareHost(ssh, host, payload, planes.includes(host))));

  const certificateKey = randomBytes(32).toString("hex");
  const apiVersion = "kubeadm.k8s.io/v1beta4";
  const documents = [
    { apiVersion, kind: "InitConfiguration", certificateKey },
    {
      apiVersion,
      kind: "ClusterConfiguration",
      kubernetesVersion: `v${variant.kubernetes}`,
      controlPlaneEndpoint: `${lab.address(first)}:6443`,
      networking: { podSubnet: "10.244.0.0/16" },
      ...variant.kubeadm.cluster,
      ...settings.cluster,
    },
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      evictionHard: { "nodefs.available": "1Gi" },
      imageGCHighThresholdPercent: 100,
      ...settings.kubelet,
    },
    { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", conntrack: { maxPerCore: 0 } },
  ];
  const config = documents.map((document) => JSON.stringify(document)).join("\n---\n");
  await on(first, `cat >init.yaml && kubeadm init --config init.yaml --upload-certs ${LENIENT}`, config);
  await mendCorefile((command, input) => on(first, `${ADMIN} ${command}`, input));

  const joining = await joinCommand(ssh, first);
  for (const host of others) await on(host, `${joining} --control-plane --certificate-key ${certificateKey}`);
  await Promise.all(workers.map((host) => on(host, joining)));
  await routePods(lab, ssh, first, all);

  await writeFile(lab.kubeconfig, await on(first, "cat /etc/kubernetes/admin.conf"), { mode: 0o600 });
  await close();
}

/** Adds a worker to such a cluster. Its token is made while its files are copied. */
export async function plainJoin(lab, plane, worker, payload) {
  const ssh = await connect(lab);
  const [joining] = await Promise.all([joinCommand(ssh, plane), prepareHost(ssh, worker, payload, false)]);
  await ssh.on(worker, joining);
  await routePods(lab, ssh, plane, [worker]);
  await ssh.close();
}

/**
 * The documented upgrade, with the same head start that garboard takes: everything is copied side by side first. Then
 * one node at a time gets `kubeadm upgrade`, a drain, its new kubelet, and its pods back.
 */
export async function plainUpgrade(lab, planes, workers, { files, images, variant }) {
  const { on, send, close } = await connect(lab);
  const all = [...planes, ...workers];
  await Promise.all(
    all.map(async (host) => {
      await send(host, "mkdir new && tar -xC new && mv new/usr/local/bin/kubeadm /usr/local/bin", files);
      for (const image of images.filter(({ controlPlaneOnly }) => planes.includes(host) || !controlPlaneOnly)) {
        await send(host, "ctr -n k8s.io images import -", image.file);
      }
    }),
  );
  // This CoreDNS is older than any whose Corefile kubeadm can migrate.
  const lenient = "--ignore-preflight-errors=SystemVerification,CoreDNSUnsupportedPlugins,CoreDNSMigration";
  for (const host of all) {
    await on(host, `kubeadm upgrade ${host === planes[0] ? `apply v${variant.kubernetes} --yes` : "node"} ${lenient}`);
    // The last control plane's upgrade writes the Corefile anew.
    if (host === planes.at(-1)) await mendCorefile((command, input) => lab.kubectl(command.split(" "), input));
    await lab.kubectl(["drain", host, "--ignore-daemonsets"]);
    await on(
      host,
      "mv new/usr/local/bin/kubelet new/usr/local/bin/kubectl /usr/local/bin && systemctl restart kubelet",
    );
    await lab.kubectl([
      "wait",
      `node/${host}`,
      `--for=jsonpath={.status.nodeInfo.kubeletVersion}=v${variant.kubernetes}`,
      "--timeout=3m",
    ]);
    await lab.kubectl(["uncordon", host]);
  }
  await lab.kubectl(["-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=5m"]);
  await close();
}
