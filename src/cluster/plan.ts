import { isDeepStrictEqual } from "node:util";
import type { NodeIdentity, UserContent } from "../bundle/input.ts";
import type { ClusterInput } from "../bundle/kubeadm.ts";
import type { Change } from "../engine/change.ts";
import { after, inOrder } from "../engine/step.ts";
import { count, GarboardError, type Problem } from "../errors.ts";
import type { ClusterImage, Variant } from "../image/image.ts";
import { isReady } from "../kube/objects.ts";
import { formatList } from "../os/format.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { ClusterFile } from "../spec/load.ts";
import type { ClusterRecord, HostRecord } from "../state/ledger.ts";
import { advise, guardRoster } from "./guards.ts";
import { identify, type Roster } from "./identify.ts";
import { link } from "./link.ts";
import { type NodePlan, planNode } from "./plan-node.ts";
import { preflight } from "./preflight.ts";
import { awaitCoreDns, installPart, TITLES, wantedParts } from "./steps/cluster.ts";
import { reset } from "./steps/install.ts";
import { deleteNodeObject, drain, forget, markLeaving } from "./steps/remove.ts";
import type { ClusterStep } from "./steps/runtime.ts";
import { type ClusterPart, hasJoined, isReachable, label, type World } from "./world.ts";

/** What the cluster should be. */
export interface Intent {
  file: ClusterFile;
  image: ClusterImage;
  content: UserContent;
  /** From the state, or new. */
  record: ClusterRecord;
  keys: ClusterKeys;
}

export interface ClusterPlan {
  changes: Change[];
  warnings: Problem[];
  /** Our hosts that could not be looked at. */
  unreachable: string[];
  steps: ClusterStep[];
}

export function refuse(problems: Problem[]): void {
  if (problems.length === 0) return;
  throw new GarboardError("preflight", `${count(problems.length, "problem")}; nothing was changed`, { problems });
}

export function variantFor(image: ClusterImage, architecture?: string): Variant {
  const variant = image.variants.find((v) => architecture === undefined || v.architecture === architecture);
  if (!variant) throw new GarboardError("bad-image", `the image has no variant for ${architecture}`);
  return variant;
}

/** Pure. Throws one error with every reason why the cluster cannot be made to match. */
export function planCluster(intent: Intent, world: World): ClusterPlan {
  const { file, image, keys, content } = intent;
  const { cluster } = file;
  const roster = identify(cluster, intent.record, world.members);
  const reachable = roster.nodes.filter(isReachable);
  const isRunning = intent.record.founders.length > 0;
  const findings = reachable.map((node) => preflight({ cluster, image, node, isRunning }));
  refuse([
    ...roster.problems,
    ...guardRoster(file, intent.record, roster, world.api),
    ...findings.flatMap(({ problems }) => problems),
    ...refusedLogins(roster, world),
  ]);

  const record = nextRecord(intent, roster);
  const controlPlanes: NodeIdentity[] = record.hosts
    .filter((host) => host.role === "control-plane")
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const shared = { cluster, controlPlanes, variant: variantFor(image) };
  const wanted = wantedParts(shared);
  const has = { kubeProxy: wanted["kube-proxy"] !== undefined, dns: wanted.coredns !== undefined };
  const liveNodes = new Map(world.api?.nodes.map((node) => [node.metadata.name, node]));
  const nodes = reachable.map((node) => {
    const { facts, settings } = node;
    const input = {
      ...shared,
      variant: variantFor(image, facts.architecture),
      keys,
      content,
      node,
      settings,
      quirks: facts,
    };
    return planNode(node, { input, record, has, live: world.api && (liveNodes.get(node.name) ?? null) });
  });
  guardRoll(roster, nodes, world);

  const parts = planParts(shared, nodes, world);
  const removals = planRemovals(roster, record, world);
  const steps = link(nodes, parts.steps, removals.steps, world);
  const changes = [...nodes.flatMap(({ change }) => change ?? []), ...parts.changes, ...removals.changes];

  const isRecorded = isDeepStrictEqual(JSON.parse(JSON.stringify(record)), intent.record);
  if (!isRecorded && changes.length === 0) {
    changes.push({ action: "change", subject: "cluster", reasons: ["note the file's new settings in the state"] });
  }
  const save: ClusterStep | undefined = isRecorded
    ? undefined
    : { id: "cluster/record", title: "write the state", needs: [], run: ({ ledger }) => ledger.update(() => record) };
  return {
    changes,
    unreachable: roster.nodes.filter((node) => !isReachable(node)).map((node) => node.name),
    warnings: [...roster.warnings, ...findings.flatMap((f) => f.warnings), ...advise(file, intent.record, roster)],
    steps: save ? [save, ...steps.map((step) => (step.needs.length > 0 ? step : after(step, save)))] : steps,
  };
}

/** A host that refuses our login is not dead, and must not be dropped as if it were. */
function refusedLogins({ leaving }: Roster, { others }: World): Problem[] {
  return leaving.flatMap((host) => {
    const failure = others[host.name]?.failure;
    if (!failure || failure.unreachable) return [];
    return [{ message: `${label(host)}, which is to be removed: ${failure.message}`, hint: failure.hint }];
  });
}

function nextRecord({ record, file }: Intent, { nodes, leaving }: Roster): ClusterRecord {
  const hosts = nodes.map(
    ({ settings: _, facts, known, ...host }): HostRecord => ({ ...host, leaving: facts ? undefined : known?.leaving }),
  );
  const planes = hosts.filter((host) => host.role === "control-plane");
  const founders = planes.map(({ name, nodeAddress }) => ({ name, address: nodeAddress }));
  return {
    ...record,
    cluster: file.cluster,
    founders: record.founders.length > 0 ? record.founders : founders,
    hosts: [...hosts, ...leaving],
  };
}

/** Restarting a member of an etcd that is already down to its majority would stop the cluster. */
function guardRoll({ nodes }: Roster, plans: NodePlan[], { api }: World): void {
  const planes = nodes.filter((node) => node.role === "control-plane");
  const down = planes.filter((node) => !isReachable(node)).map((node) => node.name);
  const rolling = plans.find(({ node, steps }) => steps.some(({ id }) => id === `${node.name}/control-plane`));
  if (!api || !rolling || down.length === 0 || planes.length - down.length - 1 > planes.length / 2) return;
  const message = `${label(rolling.node)}: its control plane cannot be updated while ${formatList(down)} is unreachable`;
  refuse([{ message, hint: "etcd could lose its majority. Bring that host back first." }]);
}

function planParts(input: ClusterInput, nodes: NodePlan[], { api }: World): Pick<ClusterPlan, "steps" | "changes"> {
  const hosts = nodes.map(({ node }) => node).filter((node) => node.role === "control-plane");
  const due = (Object.entries(wantedParts(input)) as [ClusterPart, string | undefined][]).flatMap(([part, digest]) =>
    digest === undefined || api?.parts[part] === digest ? [] : [{ part, digest }],
  );
  const steps = due.map(({ part, digest }) =>
    installPart(part, { input, digest, hosts, isUpdate: !!api?.parts[part] }),
  );
  const awaitsDns = nodes.some(({ node, steps }) => steps.some(({ id }) => id === `${node.name}/dns`));
  if (awaitsDns) steps.push(awaitCoreDns(due.some(({ part }) => part === "coredns")));

  const isNew = hosts.length > 0 && !hosts.some(hasJoined);
  const { network } = input.cluster.spec;
  const reasons = isNew
    ? [
        `Kubernetes ${input.variant.kubernetes}; pods in ${network.pods}, Services in ${network.services}`,
        network.plugin === "vxlan"
          ? "built-in VXLAN pod network, which does not enforce NetworkPolicy"
          : "no pod network: nodes stay NotReady until you install one",
      ]
    : api
      ? due.map(({ part }) => (api.parts[part] ? `update ${part}` : TITLES[part]))
      : ["no API server answers: wait for one, then check the cluster's objects"];
  return { steps, changes: due.length > 0 ? [{ action: isNew ? "add" : "change", subject: "cluster", reasons }] : [] };
}

function planRemovals(
  { leaving }: Roster,
  record: ClusterRecord,
  world: World,
): Pick<ClusterPlan, "steps" | "changes"> {
  const changes: Change[] = [];
  const steps = leaving.flatMap((host) => {
    const isAlive = world.others[host.name]?.facts !== undefined;
    const pods = world.api?.podsOn[host.name] ?? [];
    const lone = pods.filter((pod) => !pod.metadata.ownerReferences?.length).map((pod) => pod.metadata.name);
    const reasons = [`drain and remove (${count(pods.length, "pod")} to evict)`];
    if (lone.length > 0) reasons.push(`pods that nothing will start again: ${formatList(lone)}`);
    if (!isAlive) reasons.push("it is unreachable, so it is not reset: wipe it before it comes back");
    changes.push({ action: "remove", subject: host.name, reasons });
    // A kubelet that has been stopped by an earlier attempt confirms nothing.
    const confirms = isAlive && isReady(world.api?.nodes.find((node) => node.metadata.name === host.name));
    const hasKubelet = world.others[host.name]?.facts?.activeUnits.includes("kubelet") ?? false;
    return [
      markLeaving(host),
      drain(host, confirms && hasKubelet),
      // Reset first: a running kubelet could register again.
      ...(isAlive ? [reset(host, record.id)] : []),
      deleteNodeObject(host),
      forget(host),
    ];
  });
  return { changes, steps: inOrder(...steps) };
}
