import type { Problem } from "../errors.ts";
import { formatList } from "../os/format.ts";
import type { Member } from "../providers/provider.ts";
import { range } from "../spec/addresses.ts";
import type { ClusterFile } from "../spec/load.ts";
import { dig } from "../spec/yaml.ts";
import type { ClusterRecord } from "../state/ledger.ts";
import type { Roster } from "./identify.ts";
import { type ApiFacts, hasMarker, isReachable, label } from "./world.ts";

// Pure checks of the whole cluster. Each refuses a plan that would harm it.

const FIXED = ["network.pods", "network.services", "network.nodePrefix", "network.dnsDomain", "network.plugin"].concat([
  "api.port",
  "api.proxyPort",
]);

const SUPPORTED_MINORS = { oldest: 29, newest: 36 };

function controlPlanesAreFixed(name: string, record: ClusterRecord, message: string): Problem {
  const founders = formatList(record.founders.map((founder) => founder.name));
  return {
    message,
    hint: `this release keeps the control planes that a cluster began with (${founders}). To start over, run \`garboard delete ${name}\`.`,
  };
}

/** What can be refused from the file and the state alone. */
export function guardFile(
  file: ClusterFile,
  record: ClusterRecord,
  versions: { kubernetes: string; etcd: string },
): Problem[] {
  const { cluster } = file;
  const name = cluster.metadata.name;
  const problems: Problem[] = [];
  const at = file.locate(cluster.spec.image ? "image" : "kubernetes");
  const minor = Number(versions.kubernetes.split(".")[1]);
  if (minor < SUPPORTED_MINORS.oldest || minor > SUPPORTED_MINORS.newest) {
    const hint = `use 1.${SUPPORTED_MINORS.oldest} to 1.${SUPPORTED_MINORS.newest}.`;
    problems.push({ message: `Kubernetes ${versions.kubernetes} is not supported`, hint, at });
  }
  if (record.deleting) {
    problems.push({
      message: `${name} is partly deleted`,
      hint: `run \`garboard delete ${name}\` to finish that first.`,
    });
  }
  const local = record.cluster.spec.provider === "local" ? ["local.subnet"] : [];
  for (const field of ["provider", ...local, ...FIXED]) {
    const path = field.split(".");
    const [was, now] = [dig(record.cluster.spec, ...path), dig(cluster.spec, ...path)];
    if (was === now) continue;
    const hint = `set it back to ${was}, or make a new cluster.`;
    problems.push({ message: `${field} cannot change once a cluster exists`, hint, at: file.locate(...path) });
  }
  for (const key of ["kubernetes", "etcd"] as const) {
    if (versions[key] === record[key]) continue;
    const message = `${name} runs ${key} ${record[key]}, and the file asks for ${versions[key]}`;
    problems.push({ message, hint: "this release does not upgrade clusters. Go back to the earlier image.", at });
  }
  const driver = (settings: unknown): unknown => dig(settings, "kubelet", "cgroupDriver") ?? "systemd";
  if (driver(record.cluster.kubeadm) !== driver(cluster.kubeadm)) {
    const hint = `running pods would break. Set it back to ${driver(record.cluster.kubeadm)}.`;
    problems.push({ message: "the kubelet's cgroupDriver cannot change once a cluster exists", hint });
  }
  return problems;
}

/** Refuses before a provider makes machines that could not be used. */
export function guardMembers(record: ClusterRecord, members: Member[]): Problem[] {
  const planes = members.filter((member) => member.role === "control-plane");
  const founders = new Set(record.founders.map((founder) => founder.name));
  if (founders.size === 0) return [];
  if (planes.length === founders.size && planes.every(({ host }) => founders.has(host.name ?? ""))) return [];
  return [controlPlanesAreFixed(record.cluster.metadata.name, record, "the file has other control planes")];
}

export function guardRoster(
  { cluster }: ClusterFile,
  record: ClusterRecord,
  roster: Roster,
  api: ApiFacts | undefined,
): Problem[] {
  const problems = duplicates(roster, api);
  const fixed = (message: string): number =>
    problems.push(controlPlanesAreFixed(cluster.metadata.name, record, message));
  const founders = new Set(record.founders.map((founder) => founder.name));

  for (const host of roster.leaving) {
    if (host.role === "control-plane") fixed(`${label(host)}: this control plane is no longer in the file`);
  }
  for (const node of roster.nodes) {
    if (node.role !== "control-plane" || founders.size === 0) continue;
    if (!node.known) fixed(`${label(node)}: it would be a new control plane`);
    else if (isReachable(node) && node.etcdStarted && !node.facts.traces.includes("/var/lib/etcd/member/wal")) {
      // A wiped member makes its folder again while it fails to start, but never a log.
      problems.push({
        message: `${label(node)}: its etcd data is gone`,
        hint: "started empty, it could undo what the others agreed on. Put its disk back, or power it off to go on without it.",
      });
    }
  }

  const { pods, nodePrefix } = cluster.spec.network;
  const room = 2 ** (nodePrefix - range(pods).prefix);
  if (roster.nodes.length <= room && roster.nodes.length + roster.leaving.length > room) {
    const hint = "remove hosts in one apply, and add others in the next.";
    problems.push({ message: `${pods} has room for ${room} nodes, and old and new together are more`, hint });
  }
  return problems;
}

/** Names, machine ids and addresses are each unique among the file's hosts, our other hosts and the cluster's nodes. */
function duplicates({ nodes, leaving }: Roster, api: ApiFacts | undefined): Problem[] {
  const ours = new Set([...nodes.flatMap((node) => node.known?.name ?? node.facts?.installation?.node ?? [])]);
  for (const host of leaving) ours.add(host.name);
  const strangers = (api?.nodes ?? [])
    .filter((node) => !ours.has(node.metadata.name))
    .map(({ metadata: { name }, status }) => ({
      who: `the cluster's node ${name}`,
      settled: true,
      name,
      machineId: status.nodeInfo?.machineID ?? "",
      nodeAddress: status.addresses?.find(({ type }) => type === "InternalIP")?.address ?? "",
    }));
  const all = [
    ...strangers,
    ...leaving.map((host) => ({ ...host, who: `${label(host)}, which is being removed,`, settled: true })),
    ...nodes.map((node) => ({
      ...node,
      who: label({ target: node.target }),
      settled: isReachable(node) ? hasMarker(node.facts, "done/joined") : true,
    })),
  ];
  const cures = {
    name: ["name", "give each host its own `name` in the file, or its own hostname."],
    machineId: ["machine id", "on a clone, remove /etc/machine-id and run systemd-machine-id-setup. List a host once."],
    nodeAddress: ["address", "give each host its own `nodeAddress`."],
  } as const;

  return (["name", "machineId", "nodeAddress"] as const).flatMap((key) => {
    const groups = new Map<string, typeof all>();
    for (const host of all) {
      const group = groups.get(host[key]) ?? [];
      group.push(host);
      if (host[key] !== "") groups.set(host[key], group);
    }
    return [...groups]
      .filter(([, hosts]) => hosts.length > 1 && (key === "name" || hosts.some((host) => !host.settled)))
      .map(([value, hosts]) => ({
        message: `${formatList(hosts.map((host) => host.who))} have the same ${cures[key][0]}: ${value}`,
        hint: cures[key][1],
      }));
  });
}

/** Things worth knowing about a new cluster. */
export function advise({ cluster }: ClusterFile, record: ClusterRecord, { nodes }: Roster): Problem[] {
  const warnings: Problem[] = [];
  const planes = nodes.filter((node) => node.role === "control-plane").length;
  if (record.founders.length === 0 && planes > 0 && planes % 2 === 0) {
    const message = `${planes} control planes survive no more failures than ${planes - 1}`;
    warnings.push({ message, hint: "etcd needs a majority, so use an odd number." });
  }
  const mtus = new Set(nodes.flatMap((n) => n.facts?.addresses.find((a) => a.address === n.nodeAddress)?.mtu ?? []));
  if (mtus.size > 1 && cluster.spec.network.plugin === "vxlan" && cluster.spec.network.mtu === undefined) {
    const hint = `set network.mtu to ${Math.min(...mtus) - 70}, or large UDP packets between pods may be lost.`;
    warnings.push({ message: `the hosts' MTUs differ: ${formatList([...mtus].map(String))}`, hint });
  }
  return warnings;
}
