import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { base64, kubeconfigFor } from "../kube/kubeconfig.ts";
import { toYaml } from "../kube/yaml.ts";
import { writePrivate } from "../os/files.ts";
import { attempt, lastLines } from "../os/process.ts";
import { nthAddress, parseEndpoint } from "../spec/addresses.ts";
import { vantagePoint } from "./probes.ts";
import type { RehearsalFault } from "./result.ts";
import type { Twin } from "./twin.ts";

// The user's ways into a twin.

/** Arguments: a resolver file, and the command. All that the command starts ends with it. */
const IN_TWIN = 'mount --bind "$1" /etc/resolv.conf; exec sh -c "$2" >&2';

async function writeKubeconfig(twin: Twin, file: string, server: string): Promise<string> {
  const { cert, key } = await twin.administrator();
  const user = { "client-certificate-data": base64(cert), "client-key-data": base64(key) };
  const path = join(twin.folder, file);
  await writePrivate(
    path,
    toYaml(kubeconfigFor(`${twin.production.session.name}-twin`, `https://${server}`, twin.keys.ca.cert, user)),
  );
  return path;
}

/** Publishes the API on 127.0.0.1, and resolves to the path of a kubeconfig for it. */
export async function publish(twin: Twin): Promise<string> {
  const forward = twin.machines.portForward();
  const servers = twin.servers.map((server) => parseEndpoint(server) as { host: string; port: number });
  await forward.publish(
    servers.map(({ host, port }) => ({ host, port })),
    undefined,
  );
  return writeKubeconfig(twin, "kubeconfig", `127.0.0.1:${await forward.port()}`);
}

/** The command has this machine's files and a node's network, so it reaches the twin's Services and pods, and nothing else. */
export async function runCheck(twin: Twin, command: string): Promise<RehearsalFault[]> {
  const { session, desired } = twin.production;
  const { network, api } = desired.file.cluster.spec;
  const resolver = join(twin.folder, "resolv.conf");
  await writeFile(
    resolver,
    `nameserver ${nthAddress(network.services, 10)}\nsearch svc.${network.dnsDomain} ${network.dnsDomain}\noptions ndots:5\n`,
  );
  const KUBECONFIG = await writeKubeconfig(twin, "kubeconfig-inside", `127.0.0.1:${api.proxyPort}`);
  // Neither garboard nor ssh may find production from there, and no proxy could be reached.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(GARBOARD_\w+|SSH_AUTH_SOCK|(https?|all)_proxy)$/i.test(name),
  );
  const env = { ...Object.fromEntries(inherited), KUBECONFIG, GARBOARD_HOME: twin.folder };
  const isolated = [
    "unshare",
    "--pid",
    "--kill-child",
    "--mount-proc",
    "sh",
    "-ec",
    IN_TWIN,
    "sh",
    resolver,
    command,
  ] as const;
  let rest = "";
  const onStderr = (text: string): void => {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) session.emit({ type: "stage", message: `check: ${session.secrets.redact(line)}` });
  };
  const { status, stderr } = await attempt(await twin.machines.onNetworkOf(vantagePoint(twin), ...isolated), {
    env,
    onStderr,
    signal: session.signal,
  });
  session.signal.throwIfAborted();
  if (status === 0) return [];
  return [
    {
      kind: "check",
      message: `the check failed with status ${status}`,
      log: session.secrets.redact(lastLines(stderr)) || undefined,
    },
  ];
}
