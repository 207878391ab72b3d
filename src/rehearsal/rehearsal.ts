import { rm } from "node:fs/promises";
import type { Backup } from "../backup/archive.ts";
import { count, GarboardError, hasCode } from "../errors.ts";
import type { ClusterImage } from "../image/image.ts";
import type { KubeClient } from "../kube/client.ts";
import { groupBy } from "../os/data.ts";
import type { DryRuns } from "../reconcile/options.ts";
import type { Session } from "../reconcile/session.ts";
import { runsApiServer } from "../spec/roles.ts";
import { runCheck } from "./access.ts";
import { readApis, surveyApis } from "./apis.ts";
import { awaitBaseline, describeContents } from "./baseline.ts";
import { type Built, buildTwin } from "./build.ts";
import { blockingBudgets, exposedWebhooks } from "./drains.ts";
import { compareWorkloads, drainedNodes, mergeFaults, notRehearsed } from "./findings.ts";
import { backupFolder } from "./folders.ts";
import { fetchImages, type ImageSource, ownLayers, referencesIn, standInLayer } from "./images.ts";
import { addPodNetwork } from "./pod-network.ts";
import { imagesOf, workloadOf } from "./pods.ts";
import { underProbes } from "./probes.ts";
import type { Rehearsal, RehearsalFault } from "./result.ts";
import { checkNextPlan, prepareTrial, runTrial } from "./trial.ts";
import type { Twin } from "./twin.ts";
import type { Workload } from "./workloads.ts";

// One rehearsal, from blank machines to its findings.

export interface Choices {
  backup: Backup;
  /** The one that the cluster runs now. */
  image: ClusterImage;
  sources: readonly ImageSource[];
  check: string | undefined;
  /** By `performance.now()`. */
  began: number;
}

export type Findings = Pick<Rehearsal, "faults" | "twin" | "apply" | "isNextPlanEmpty"> &
  Partial<Pick<Rehearsal, "warnings" | "notRehearsed">> & { dryRuns?: DryRuns | undefined };

/** How etcd and an API server say that they cannot use the data. */
const BAD_DATA = /could not restore the snapshot|no matching (prefix|key)|unable to transform key|failed to decrypt/;

export async function holdRehearsal(twin: Twin, choices: Choices): Promise<Findings> {
  const { session: production } = twin.production;
  const { backup, image } = choices;
  production.emit({
    type: "stage",
    message: `building a twin of ${production.name} on ${count(twin.present.length, "machine")}`,
  });
  await twin.createNetwork();
  // A machine that is still starting when the twin is erased would be left behind.
  const started = await Promise.allSettled([addImages(twin, choices), ...twin.present.map((host) => twin.start(host))]);
  for (const outcome of started) if (outcome.status === "rejected") throw outcome.reason;

  let built: Built;
  try {
    built = await twin.open((session) => buildTwin(twin, session, backup, image));
  } catch (error) {
    if (!(error instanceof GarboardError) || !hasCode(error, "failed", "preflight")) throw error;
    const bad = error.problems.find(({ message, log }) => BAD_DATA.test(`${message} ${log}`));
    if (bad) return { faults: [{ ...bad, kind: "backup", message: `the backup cannot be restored: ${bad.message}` }] };
    const { problems } = error;
    throw new GarboardError("command-failed", "the twin could not be built; production was not changed", { problems });
  }
  await rm(backupFolder(twin.folder), { recursive: true, force: true });
  return twin.open(async (session) => rehearseOn(twin, await clientOf(twin, session), built, choices), {
    changes: false,
  });
}

/** It reaches the control planes of before and after the change. */
function clientOf(twin: Twin, session: Session): Promise<KubeClient> {
  const servers = twin.hosts.filter(runsApiServer).map((host) => ({
    ...host,
    group: "",
    machineId: "",
    target: twin.machines.targetOf(host),
  }));
  return session.client(session.routes(servers, twin.production.desired.file.cluster), twin.keys);
}

/** On request, also the images of the pods that will run on its machines. */
async function addImages(twin: Twin, { image, sources }: Choices): Promise<void> {
  const { session, pods, vital, hosts, desired } = twin.production;
  const folder = `${twin.folder}/images`;
  twin.layers.push(await standInLayer(image, folder));
  if (sources.length === 0) return;
  const own = new Set([image, ...desired.images].flatMap((one) => referencesIn(ownLayers(one))));
  const running = pods.filter(
    (pod) => twin.present.some(({ name }) => name === pod.spec.nodeName) || vital.includes(workloadOf(pod)),
  );
  const records = new Map(hosts.flatMap(({ name, now }) => (now?.facts ? [[name, now.record] as const] : [])));
  const uses = running.flatMap((pod) =>
    imagesOf(pod)
      .filter((name) => !own.has(name))
      .map((name) => ({ name, host: records.get(pod.spec.nodeName ?? "") })),
  );
  const holders = [...groupBy(uses, ({ name }) => name)].map(
    ([name, all]) => [name, [...new Set(all.flatMap(({ host }) => host ?? []))]] as const,
  );
  twin.layers.push(...(await fetchImages(session, desired.record.cluster, sources, new Map(holders), folder)).layers);
}

/** Hosts that the file adds start now. One that it removes is off if it is down in production, or gives its place to another. */
async function changeMachines(twin: Twin, { hasStandInNetwork }: Built): Promise<void> {
  const joining = twin.hosts.filter(({ now }) => !now);
  for (const host of twin.present.filter(({ after }) => !after)) {
    const isReplaced = joining.some((other) => other.nodeAddress === host.nodeAddress);
    if (!host.now?.facts || isReplaced) await twin.machines.powerOff(host);
  }
  for (const host of joining) {
    await twin.start(host);
    if (hasStandInNetwork)
      await addPodNetwork(twin.machines, host, twin.hosts.indexOf(host), twin.production.desired.file.cluster);
  }
}

async function rehearseOn(
  twin: Twin,
  api: KubeClient,
  built: Built,
  { sources, check, began }: Choices,
): Promise<Findings> {
  const { session, plan } = twin.production;
  const { signal } = session;
  const { restored, controller } = built;
  const stage = (message: string): void => session.emit({ type: "stage", message });
  stage("waiting for the twin's workloads");
  const baseline = await awaitBaseline(api, built, signal);
  const ms = Math.round(performance.now() - began);
  const apis = await readApis(api);
  await changeMachines(twin, built);
  const earlierFaults = await prepareTrial(twin, api, built, sources);

  stage("applying the file to the twin");
  const nodes = twin.hosts.map(({ name }) => name);
  const leftOut = restored.nodes.map(({ metadata }) => metadata.name).filter((name) => !nodes.includes(name));
  const vital = leftOut.length > 0 ? restored.vital : undefined;
  const applying = performance.now();
  const [trial, gaps] = await underProbes(twin, api, baseline.workloads, vital, () =>
    runTrial(twin, api, earlierFaults),
  );
  const apply = { outcome: trial.outcome, ms: Math.round(performance.now() - applying), gaps };

  stage("looking at what became of the twin");
  const drained = drainedNodes(plan, trial);
  const webhooks = exposedWebhooks(restored, drained);
  const faults = mergeFaults([...blockingBudgets(restored, drained, restored.taken), ...webhooks.faults], trial.faults);
  const isDone = trial.outcome === "succeeded";
  let workloads: Workload[] = [];
  const lookAround = async (): Promise<Awaited<ReturnType<typeof describeContents>>> => {
    const after = await compareWorkloads(api, baseline, trial, controller.settings.rules, signal);
    faults.push(...after.faults);
    workloads = after.workloads;
    return describeContents(api, after.workloads, new Set(nodes));
  };
  // A change that has failed may have taken the API with it.
  const contents = await lookAround().catch((error: unknown) =>
    isDone || !hasCode(error, "api") ? Promise.reject(error) : { workloads: [], webhooks: [] },
  );
  const survey = isDone ? await surveyApis(api, apis) : undefined;
  const nextPlan: RehearsalFault[] | undefined = isDone ? await checkNextPlan(twin) : undefined;
  faults.push(...(survey?.faults ?? []), ...(nextPlan ?? []));
  if (isDone && check !== undefined) faults.push(...(await runCheck(twin, check)));
  await controller.requireRunning();
  return {
    ...{ faults, apply, warnings: webhooks.warnings, dryRuns: trial.dryRuns },
    twin: { ms, nodes: [...new Set(nodes)], leftOut, ...contents, objects: survey?.objects },
    isNextPlanEmpty: nextPlan && nextPlan.length === 0,
    notRehearsed: notRehearsed(twin, built, baseline, trial, workloads),
  };
}
