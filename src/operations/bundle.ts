import { resolve } from "node:path";
import { guardEtcdClient } from "../cluster/checks/adopted.ts";
import { guardEnrolment, needBundles } from "../cluster/checks/enrolled.ts";
import {
  describeHostPaths,
  describeStranded,
  guardStranding,
  storageWithout,
  strandedVolumes,
} from "../cluster/checks/losses.ts";
import { guardUnfinished } from "../cluster/checks/state.ts";
import { controlPlanesBehind, enrolledNodes } from "../cluster/observe/enrolled.ts";
import { type OwnWorld, observeOwn } from "../cluster/observe/observe.ts";
import { describeDrain } from "../cluster/plan/node/describe.ts";
import { removeMember } from "../cluster/steps/etcd.ts";
import { isMovable } from "../cluster/steps/evict.ts";
import { randomWord } from "../cluster/steps/kubeadm.ts";
import { deleteNodeForGood, drain, podsOn } from "../cluster/steps/remove.ts";
import { inOrder } from "../engine/step.ts";
import type { About } from "../enrol/about.ts";
import { makeArchive } from "../enrol/archive.ts";
import { blockUntilEnrolled } from "../enrol/expelled.ts";
import { type BundleContents, type Form, readBundle, writeBundle } from "../enrol/forms.ts";
import { packPrograms } from "../enrol/program.ts";
import { issueToken, listTokens, revokeToken, type Ticket } from "../enrol/tokens.ts";
import { GarboardError, type Problem, refuse } from "../errors.ts";
import { labelOf, lackedBy } from "../image/supplements.ts";
import { isReady, type PersistentVolume } from "../kube/objects.ts";
import { agentLayers } from "../node/layers.ts";
import { seedsOf } from "../node/registry.ts";
import { checkOutput } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { recordedInputs } from "../reconcile/desired-state.ts";
import { withSupplements } from "../reconcile/images.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { type Cluster, type Group, ownRegistry } from "../spec/cluster.ts";
import { interval, secondsOf, webUrl } from "../spec/fields.ts";
import { holdsKeys, isEtcdMember, runsApiServer, runsStaticPods } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";

export type { BundleContents, Ticket };

export interface BundleOptions extends Options, Form {
  name: string;
  group: string;
  out: string;
  /** How long it can be used, such as `30m`, `24h` or `7d`. Default: `24h`. */
  ttl?: string | undefined;
  /** Makes it thin: the URL at which the cluster image's archive is served, unpacked. */
  url?: string | undefined;
}

export interface BundleResult extends About {
  file: string;
  bytes: number;
}

function invalid(message: string, hint: string): GarboardError {
  return new GarboardError("invalid-option", message, { hint });
}

async function observeControlPlanes(session: Session, record: ClusterRecord): Promise<OwnWorld & { api: object }> {
  const keys = await session.state.keys();
  const controlPlanes = { ...record, hosts: record.hosts.filter(runsStaticPods) };
  const world = await observeOwn(controlPlanes, session.observer(), (hosts) =>
    session.client(session.routes(hosts, record.cluster), keys),
  );
  if (world.api) return { ...world, api: world.api };
  throw new GarboardError("unreachable", `no API server of ${session.name} answers`, {
    hint: "`garboard status` shows why.",
  });
}

function checkOptions({ ttl, url, cloudInit, recipients }: BundleOptions): void {
  if (ttl !== undefined && !interval.safeParse(ttl).success)
    throw invalid(`${ttl} is not a length of time`, "write one such as 30m, 24h or 7d.");
  if (url !== undefined && (!webUrl.safeParse(url).success || /[?#]/.test(url))) {
    throw invalid(
      "the URL for a thin bundle cannot be used",
      "write one that starts with https:// or http://, with no query.",
    );
  }
  if (cloudInit && !url) throw invalid("user data has no room for binaries", "add --thin URL.");
  if (cloudInit && recipients?.length) throw invalid("cloud-init cannot decrypt a bundle", "leave one of the two out.");
}

function groupOf({ metadata, spec }: Cluster, name: string): Group {
  const group = spec.groups.find((one) => one.name === name);
  if (group) return group;
  const hint = `it has ${formatList(spec.groups.map((one) => one.name))}. To add one, give it \`hosts: []\` in the file, and apply.`;
  throw new GarboardError("not-found", `${metadata.name} has no group ${name}`, { hint });
}

function newTicket(group: Group, ttl = "24h"): Ticket {
  const now = Date.now();
  const [created, expires] = [new Date(now).toISOString(), new Date(now + secondsOf(ttl) * 1000).toISOString()];
  return { id: randomWord(6), group: group.name, created, expires };
}

function warnOfKeys(out: string, { cloudInit, recipients }: Form): Problem {
  const care = recipients?.length ? "delete it once it is used." : "encrypt it with --recipient.";
  return {
    message: `${out} holds the cluster's CA keys: whoever reads it owns the cluster, also after it has expired`,
    hint: cloudInit ? "keep pods from the metadata service, which shows user data." : care,
  };
}

/** Writes a bundle with which any number of machines can join a group, as the file last applied has it. */
export async function createBundle(options: BundleOptions): Promise<BundleResult> {
  const out = resolve(options.out);
  checkOptions(options);
  await checkOutput(out);

  return Session.open(options.name, { name: "bundle", changes: true }, options, async (session) => {
    const record = await session.existingRecord();
    const { cluster, status } = record;
    const group = groupOf(cluster, options.group);
    refuse([...guardEnrolment(record, group), ...guardUnfinished(record)]);
    if (runsApiServer(group)) refuse(guardEtcdClient({ cluster, locate: session.locate }));
    const [{ image, keys, content, addons }, { api, client }, programs] = await Promise.all([
      recordedInputs(session, record),
      observeControlPlanes(session, record),
      packPrograms(group),
    ]);
    const enrolled = enrolledNodes(api.nodes, record.hosts);
    if (!runsApiServer(group))
      refuse(needBundles(cluster, controlPlanesBehind(enrolled, record.kubernetes), "no worker may be newer than it"));
    const [lacked] = lackedBy(image.variants, agentLayers(record)).map(labelOf);
    if (options.cloudInit && lacked) {
      throw new GarboardError("bad-image", `the cluster's image has no ${lacked}, and user data has no room for it`, {
        hint: `build it again with \`garboard image build\`, name that in \`image\`, apply, and serve it at the URL. Without --cloud-init, a thin bundle carries ${lacked} itself.`,
      });
    }

    const ticket = newTicket(group, options.ttl);
    const secret = session.secrets.add(randomWord(16));
    const portable = session.paths.portableCluster(cluster);
    const files = new Map([...content.files].map(([path, bytes]) => [session.paths.portablePath(path), bytes]));
    const { about, entries, withheld } = makeArchive({
      ...{ cluster: portable, group: groupOf(portable, group.name), content: { ...content, files } },
      ...{ status, clusterId: record.id, keys, ticket, addons, programs },
      variants: (await withSupplements(session, record, image)).variants,
      controlPlanes: record.hosts.filter((host) => runsApiServer(host) && !host.leaving),
      seededHosts: ownRegistry(cluster) ? seedsOf(image).map(({ host }) => host) : [],
      token: `${ticket.id}.${secret}`,
      url: options.url && new URL(options.url).href.replace(/\/$/, "").replaceAll("\\", "%5C"),
      isUserData: options.cloudInit === true,
    });
    const bytes = await writeBundle(entries, out, options, session.signal, async () => {
      const enrols = [...new Set([...(record.enrols ?? []), group.role])];
      await session.state.update((latest) => ({ ...latest, enrols }));
      await issueToken(client, ticket, secret, withheld);
    });

    const warn = (problem: Problem): void => session.emit({ type: "warning", problem });
    if (holdsKeys(group)) warn(warnOfKeys(out, options));
    if (isEtcdMember(group, record) && record.hosts.concat(enrolled).filter(runsApiServer).length === 1)
      warn({ message: "two control planes survive no failure", hint: "enrol two, for three in all." });
    return { ...about, file: out, bytes };
  });
}

/** What a bundle holds. It needs no state and no cluster. */
export async function inspectBundle(
  options: Options & { file: string; identity?: string | undefined },
): Promise<BundleContents> {
  options.signal?.throwIfAborted();
  return readBundle(resolve(options.file), options.identity);
}

/** The bundles that machines can still use. */
export function listBundles(options: Options & { name: string }): Promise<Ticket[]> {
  return Session.open(options.name, { name: "bundle" }, options, async (session) =>
    listTokens((await observeControlPlanes(session, await session.existingRecord())).client),
  );
}

/** No further machine joins with this bundle. Those that have joined stay. */
export function revokeBundle(options: Options & { name: string; id: string }): Promise<Ticket> {
  return Session.open(options.name, { name: "bundle" }, options, async (session) => {
    const record = await session.existingRecord();
    const { client } = await observeControlPlanes(session, record);
    const ticket = (await listTokens(client)).find(({ id }) => id === options.id);
    if (!ticket) {
      throw new GarboardError("not-found", `${options.name} has no such bundle`, {
        hint: "`garboard bundle list` shows their ids.",
      });
    }
    await revokeToken(client, ticket.id);
    if (record.cluster.spec.groups.some((group) => group.name === ticket.group && holdsKeys(group))) {
      const hint = "if it has got into wrong hands, run `garboard certs rotate-ca`.";
      session.emit({ type: "warning", problem: { message: "the CA keys in that bundle still work", hint } });
    }
    return ticket;
  });
}

/** Drains an enrolled node, removes its etcd member, and deletes its Node. The machine itself is not touched. */
export function expelNode(
  options: Options & {
    name: string;
    node: string;
    yes?: boolean | undefined;
    strandVolumes?: readonly string[] | undefined;
  },
): Promise<{ node: string }> {
  const { name } = options;
  return Session.open(name, { name: "expel", changes: true, logged: true }, options, async (session) => {
    const record = await session.existingRecord();
    const { api, client, hosts } = await observeControlPlanes(session, record);
    const enrolled = enrolledNodes(api.nodes, record.hosts);
    const node = enrolled.find((one) => one.name === options.node);
    if (!node) {
      const hint = `it has ${formatList(enrolled.map((one) => one.name)) || "none"}. A host of the file goes when you take it out there.`;
      throw new GarboardError("not-found", `${name} has no enrolled node ${options.node}`, { hint });
    }
    const isMember = isEtcdMember(node, record);
    const [drained, removed] = [drain(node, isReady(node.live)), isMember ? [removeMember(node, hosts, false)] : []];
    const steps = inOrder(
      ...(isReady(node.live) ? [drained, ...removed] : [...removed, drained]),
      blockUntilEnrolled(node),
      deleteNodeForGood(node),
    );
    const pods = (await podsOn(client, node.name)).filter(isMovable);
    const volumes = await client.list<PersistentVolume>("/api/v1/persistentvolumes");
    const stranded = strandedVolumes(node.name, pods, storageWithout(new Set([node.name]), api.nodes, volumes));
    refuse(guardStranding(stranded, options.strandVolumes ?? [], !!record.cluster.spec.deletionProtection));
    const reasons = [
      ...describeDrain("drain and remove", pods),
      ...describeHostPaths(pods),
      ...describeStranded(stranded),
      ...(isMember ? ["remove its etcd member"] : []),
    ];
    session.announce({
      changes: [{ action: "remove", subject: node.name, reasons }],
      warnings: [],
      unreachable: [],
      steps,
    });
    await session.confirm(`Remove ${node.name} from ${name}?`, options.yes);
    await session.run(steps, hosts.filter(runsApiServer));
    return { node: node.name };
  });
}
