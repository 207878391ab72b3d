import { randomUUID } from "node:crypto";
import type { Backup } from "../backup/archive.ts";
import { versionsOf } from "../cluster/plan/intent.ts";
import { isClusterStep, isNodeStep } from "../cluster/steps/names.ts";
import { dropLeaders } from "../cluster/steps/restore.ts";
import type { ClusterStep } from "../cluster/steps/runtime.ts";
import { redirectKubeProxy } from "../cluster/system-objects/kube-proxy.ts";
import { KUBE_SYSTEM } from "../cluster/system-objects/paths.ts";
import { waitUntil } from "../engine/retry.ts";
import { hasCode } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import { isReady } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { DAY, issue } from "../pki/certificates.ts";
import { clusterPass } from "../reconcile/passes.ts";
import type { Session } from "../reconcile/session.ts";
import type { Cluster } from "../spec/cluster.ts";
import { runsStaticPods } from "../spec/roles.ts";
import { type ClusterRecord, newRecord, restoredRevision } from "../state/state.ts";
import { suspendAdmission } from "./admission.ts";
import type { ControllerSettings, Resources } from "./controller/settings.ts";
import { ownLayers, referencesIn } from "./images.ts";
import { addPodNetwork, lacksPodNetwork } from "./pod-network.ts";
import { isBroken, repositoryOf } from "./pods.ts";
import {
  dropCredentials,
  podsToReplace,
  prepareNamespaces,
  prepareNodes,
  type Restored,
  readRestored,
  replacePod,
  rulesFrom,
} from "./prepare.ts";
import { installedSettings } from "./production.ts";
import type { Twin } from "./twin.ts";
import { TwinController } from "./twin-controller.ts";
import { statusForTwin } from "./twin-spec.ts";

// Builds the cluster as it is now. That is a restore onto blank machines, with a few of its steps changed.

const CONTROLLER_PORT = 8443;

export interface Built {
  restored: Restored;
  controller: TwinController;
  hasStandInNetwork: boolean;
  /** The user's scripts that did not work without a network. */
  failedScripts: Set<string>;
}

export async function buildTwin(twin: Twin, session: Session, backup: Backup, image: ClusterImage): Promise<Built> {
  const { record: source } = twin.production.desired;
  const members = await mapAtOnce(1, twin.present, async (host) => {
    const now = host.now as NonNullable<typeof host.now>;
    return twin.member(host, now.group, await installedSettings(twin.production.session, now, twin.folder));
  });
  const record = (cluster: Cluster): ClusterRecord => {
    const { kubernetes, etcd } = versionsOf(cluster, image);
    const restore = {
      id: randomUUID(),
      path: backup.snapshot.path,
      digest: backup.digest,
      revision: restoredRevision(),
      dead: [],
      stopped: true,
    };
    const status = statusForTwin(source.status, cluster, !!backup.encryptionFile);
    return { ...newRecord(cluster, kubernetes, etcd), id: twin.id, status, enrols: source.enrols, restore };
  };
  const desired = await twin.desired(session, { cluster: source.cluster, members, record, images: [image] });
  // While machines are still to come, a pass leaves the add-ons alone. The backup has those as they are.
  const pass = await clusterPass(session, { ...desired, machines: { ...desired.machines, progress: "booting" } });

  let built: Built | undefined;
  const failedScripts = new Set<string>();
  const prepare: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    await waitUntil(control, async () => {
      if (!(await api.get(KUBE_SYSTEM))) return "the API";
      await suspendAdmission(api);
      // A second try must not take what the first has left for the backup.
      built ??= await plan(twin, await readRestored(api), image, failedScripts);
      const { restored, controller, hasStandInNetwork } = built;
      const { rules } = controller.settings;
      const withMachine = new Set(twin.present.map(({ name }) => name));
      const workers = new Set(twin.present.filter((host) => !runsStaticPods(host)).map(({ name }) => name));
      const pods = podsToReplace(restored, rules, withMachine);
      const { adopted } = desired.record.status;
      await Promise.all([
        controller.update(api, control.signal),
        prepareNodes(api, restored.nodes, withMachine, workers),
        prepareNamespaces(api, pods, twin.keys.ca.cert),
        dropCredentials(api),
        dropLeaders(api, desired.record.restore?.revision ?? 0),
        adopted && redirectKubeProxy(api, adopted.endpoint),
        hasStandInNetwork &&
          mapAtOnce(1, twin.present, (host) =>
            addPodNetwork(twin.machines, host, twin.hosts.indexOf(host), source.cluster),
          ),
      ]);
      await mapAtOnce(8, pods, (pod) => {
        const { nodeName } = pod.spec;
        return replacePod(api, pod, rules, {
          moves: !!nodeName && !withMachine.has(nodeName),
          broken: !!nodeName && isBroken(pod, restored.taken),
        });
      });
      return undefined;
    });
  };

  const adjust = (step: ClusterStep): ClusterStep => {
    if (isClusterStep(step, "prune")) return { ...step, title: "fit the backup's objects to the twin", run: prepare };
    if (!isNodeStep(step, "beforeJoin", "afterJoin")) return step;
    const hook = step.id.slice(step.id.indexOf("/") + 1);
    const host = twin.present.find(({ name }) => name === step.host);
    const run: ClusterStep["run"] = (...args) =>
      step.run(...args).catch(async (error: unknown) => {
        if (!host || !hasCode(error, "command-failed")) throw error;
        // It has run in production, and will not run there again.
        failedScripts.add(hook);
        await twin.machines.write(host, "/var/lib/garboard/done", hook, "");
      });
    return { ...step, run };
  };
  const steps = pass.steps.map(adjust);
  session.announce({ ...pass, steps });
  await session.state.create(desired.record, twin.keys);
  await session.run(steps, pass.servers);
  return built as Built;
}

async function plan(twin: Twin, restored: Restored, image: ClusterImage, failedScripts: Set<string>): Promise<Built> {
  const { images, record } = twin.production.desired;
  const own = [image, ...images].flatMap((one) => referencesIn(ownLayers(one)));
  const ofSystem = (name: string): string =>
    ownLayers(image).find((layer) => layer.name === `${name}-image`)?.container?.reference ?? "";
  const leftOut = restored.nodes.filter(({ metadata }) => !twin.present.some(({ name }) => name === metadata.name));
  const host = twin.machines.gatewayFor(twin.hosts[0]?.nodeAddress ?? "");
  const settings: ControllerSettings = {
    generation: 0,
    servers: twin.servers,
    ca: twin.keys.ca.cert,
    client: await twin.administrator(),
    server: {
      host,
      port: CONTROLLER_PORT,
      ...(await issue(twin.keys.ca, { commonName: "twin", usage: "server", names: [host], lifetime: 365 * DAY })),
    },
    isStarting: true,
    rules: {
      ...rulesFrom(restored),
      images: [...new Set([...own, ...referencesIn(twin.layers)])],
      missingImages: [],
      repositories: [...new Set(own.map(repositoryOf))],
      systemImages: { "kube-proxy": ofSystem("kube-proxy"), "kube-dns": ofSystem("coredns") },
      failed: [],
      vital: leftOut.length > 0 ? restored.vital : [],
    },
    leftOut: leftOut.filter(isReady).map(({ metadata }) => metadata.name),
    resources: resourcesOf(twin, restored),
  };
  const hasStandInNetwork = lacksPodNetwork(record.cluster, restored.pods, settings.rules);
  return {
    restored,
    controller: new TwinController(twin.folder, twin.machines, settings),
    hasStandInNetwork,
    failedScripts,
  };
}

/** A host that joins is taken to be like another of its group. */
function resourcesOf({ hosts, production }: Twin, { nodes }: Restored): Record<string, Resources> {
  const byName = new Map(nodes.map((node) => [node.metadata.name, node.status]));
  const entries = hosts.flatMap(({ name, now, after }) => {
    const model = now ? name : production.hosts.find((other) => other.now?.group === after?.group)?.name;
    const [capacity, allocatable] = ["capacity", "allocatable"].map((field) => dig(byName.get(model ?? ""), field));
    return capacity && allocatable ? [[name, { capacity, allocatable } as Resources] as const] : [];
  });
  return Object.fromEntries(entries);
}
