import { resolve } from "node:path";
import { describeHostPaths, describeStranded, guardStranding, strandedVolumes } from "../cluster/checks/losses.ts";
import { type OwnWorld, observeOwn } from "../cluster/observe/observe.ts";
import { guardUnfinished } from "../cluster/plan/certificates.ts";
import { enrolledNodes, needBundles, planesBehind } from "../cluster/plan/enrolled.ts";
import { describeDrain } from "../cluster/plan/node/update.ts";
import { expel } from "../cluster/steps/etcd.ts";
import { isMovable } from "../cluster/steps/evict.ts";
import { randomWord } from "../cluster/steps/kubeadm.ts";
import { deleteNodeObject, drain, podsOn } from "../cluster/steps/remove.ts";
import { inOrder } from "../engine/step.ts";
import type { About } from "../enrol/about.ts";
import { makeArchive } from "../enrol/archive.ts";
import { blockUntilEnrolled } from "../enrol/expelled.ts";
import { type BundleContents, type Form, readBundle, writeBundle } from "../enrol/forms.ts";
import { issueTicket, listTickets, revokeTicket, type Ticket } from "../enrol/tokens.ts";
import { GarboardError, refuse } from "../errors.ts";
import { isReady, type PersistentVolume } from "../kube/objects.ts";
import { seedsOf } from "../node/registry.ts";
import { checkOutput } from "../os/files.ts";
import { formatList } from "../os/format.ts";
import { recordedInputs } from "../reconcile/desired-state.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { isControlPlane, isStacked, ownRegistry } from "../spec/cluster.ts";
import { interval, secondsOf, webUrl } from "../spec/fields.ts";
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

async function look(session: Session, record: ClusterRecord): Promise<OwnWorld & { api: object }> {
  const keys = await session.state.keys();
  const planes = { ...record, hosts: record.hosts.filter(isControlPlane) };
  const world = await observeOwn(planes, session.observer(), (hosts) =>
    session.client(session.routes(hosts, record.cluster), keys),
  );
  if (world.api) return { ...world, api: world.api };
  throw new GarboardError("unreachable", `no API server of ${session.name} answers`, {
    hint: "`garboard status` shows why.",
  });
}

/** Writes a bundle with which any number of machines can join a group, as the file last applied has it. */
export async function createBundle(options: BundleOptions): Promise<BundleResult> {
  const { name, ttl = "24h", cloudInit, recipients } = options;
  const out = resolve(options.out);
  if (!interval.safeParse(ttl).success)
    throw invalid(`${ttl} is not a length of time`, "write one such as 30m, 24h or 7d.");
  if (options.url !== undefined && (!webUrl.safeParse(options.url).success || /[?#]/.test(options.url))) {
    throw invalid(
      "the URL for a thin bundle cannot be used",
      "write one that starts with https:// or http://, with no query.",
    );
  }
  if (cloudInit && !options.url) throw invalid("user data has no room for programs", "add --thin URL.");
  if (cloudInit && recipients?.length) throw invalid("cloud-init cannot decrypt a bundle", "leave one of the two out.");
  await checkOutput(out);

  return Session.open(name, { name: "bundle", changes: true }, options, async (session) => {
    const record = await session.existingRecord();
    const { cluster } = record;
    const group = cluster.spec.groups.find((one) => one.name === options.group);
    if (!group) {
      const hint = `it has ${formatList(cluster.spec.groups.map((one) => one.name))}. To add one, give it \`hosts: []\` in the file, and apply.`;
      throw new GarboardError("not-found", `${name} has no group ${options.group}`, { hint });
    }
    refuse(guardUnfinished(record));
    const [{ image, keys, content, addons }, { api, client }] = await Promise.all([
      recordedInputs(session, record),
      look(session, record),
    ]);

    const enrolled = enrolledNodes(api.nodes, record.hosts);
    if (group.role === "worker")
      refuse(needBundles(cluster, planesBehind(enrolled, record.kubernetes), "no worker may be newer than it"));
    const now = Date.now();
    const times = {
      created: new Date(now).toISOString(),
      expires: new Date(now + secondsOf(ttl) * 1000).toISOString(),
    };
    const ticket = { id: randomWord(6), group: group.name, ...times };
    const secret = session.secrets.add(randomWord(16));
    const seeds = ownRegistry(cluster) ? seedsOf(image) : [];
    const { about, entries, withheld } = makeArchive({
      status: record.status,
      ...{ cluster, clusterId: record.id, keys, content, group, ticket, seeds, addons, variants: image.variants },
      controlPlanes: record.hosts.filter(({ role, leaving }) => role === "control-plane" && !leaving),
      seededHosts: seeds.map(({ host }) => host),
      isTerse: cloudInit === true,
      token: `${ticket.id}.${secret}`,
      url: options.url && new URL(options.url).href.replace(/\/$/, "").replaceAll("\\", "%5C"),
    });
    const warn = (message: string, hint: string): void => session.emit({ type: "warning", problem: { message, hint } });
    const bytes = await writeBundle(entries, out, options, session.signal, async () => {
      const enrols = [...new Set([...(record.enrols ?? []), group.role])];
      await session.state.update((latest) => ({ ...latest, enrols }));
      await issueTicket(client, ticket, secret, withheld);
    });
    if (group.role === "control-plane") {
      const care = cloudInit
        ? "keep pods from the metadata service, which shows user data"
        : recipients?.length
          ? "delete it once it is used"
          : "encrypt it with --recipient";
      warn(
        `${out} holds the cluster's CA keys: whoever reads it owns the cluster, also after it has expired`,
        `${care}.`,
      );
      const planes = record.hosts.concat(enrolled).filter(isControlPlane);
      if (planes.length === 1 && isStacked(cluster))
        warn("two control planes survive no failure", "enrol two, for three in all.");
    }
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
    listTickets((await look(session, await session.existingRecord())).client),
  );
}

/** No further machine joins with this bundle. Those that have joined stay. */
export function revokeBundle(options: Options & { name: string; id: string }): Promise<Ticket> {
  return Session.open(options.name, { name: "bundle" }, options, async (session) => {
    const record = await session.existingRecord();
    const { client } = await look(session, record);
    const ticket = (await listTickets(client)).find(({ id }) => id === options.id);
    if (!ticket) {
      throw new GarboardError("not-found", `${options.name} has no such bundle`, {
        hint: "`garboard bundle list` shows their ids.",
      });
    }
    await revokeTicket(client, ticket.id);
    if (record.cluster.spec.groups.some(({ name, role }) => name === ticket.group && role === "control-plane")) {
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
    const { api, client, hosts } = await look(session, record);
    const enrolled = enrolledNodes(api.nodes, record.hosts);
    const node = enrolled.find((one) => one.name === options.node);
    if (!node) {
      const hint = `it has ${formatList(enrolled.map((one) => one.name)) || "none"}. A host of the file goes when you take it out there.`;
      throw new GarboardError("not-found", `${name} has no enrolled node ${options.node}`, { hint });
    }
    const isMember = node.role === "control-plane" && isStacked(record.cluster);
    const [drained, expelled] = [drain(node, isReady(node.live)), isMember ? [expel(node, hosts, false)] : []];
    const steps = inOrder(
      ...(isReady(node.live) ? [drained, ...expelled] : [...expelled, drained]),
      blockUntilEnrolled(node),
      deleteNodeObject(node),
    );
    const pods = (await podsOn(client, node.name)).filter(isMovable);
    const volumes = await client.list<PersistentVolume>("/api/v1/persistentvolumes");
    const stranded = strandedVolumes(node.name, [node.name], { volumes, nodes: api.nodes, pods });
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
    await session.run(steps, hosts);
    return { node: node.name };
  });
}
