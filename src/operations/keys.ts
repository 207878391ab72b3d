import { needBundles } from "../cluster/checks/enrolled.ts";
import { guardKeyRotation, guardUnseenTokens, ownsEncryption } from "../cluster/checks/key-rotation.ts";
import { guardKeys, guardUnfinished } from "../cluster/checks/state.ts";
import { enrolledNodes } from "../cluster/observe/enrolled.ts";
import type { OwnWorld } from "../cluster/observe/observe.ts";
import { lackingKeys } from "../cluster/plan/enrolled.ts";
import { describeKeyRotation, type Holders, planKeyStage } from "../cluster/plan/key-rotation.ts";
import { apiTime, listTokenSecrets, readTokenFiles, secretName, tokenHolders } from "../cluster/steps/tokens.ts";
import { retry } from "../engine/retry.ts";
import { listTokens, revokeToken } from "../enrol/tokens.ts";
import { GarboardError, type Problem, refuse } from "../errors.ts";
import { CORE, LABEL } from "../federation/names.ts";
import type { KubeClient } from "../kube/client.ts";
import type { NodeObject } from "../kube/objects.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { advanceKeyRotation, beginKeyRotation } from "../pki/key-rotation.ts";
import type { ClusterKeys, KeyRotation } from "../pki/keys.ts";
import { registryKeys } from "../pki/registry.ts";
import { quietly } from "../reconcile/quietly.ts";
import { type Observed, observeWith, runStages } from "../reconcile/rotation.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { holdsKeys, runsApiServer } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";

export interface RotateKeysOptions extends Options {
  name: string;
  /** Go ahead without asking. */
  yes?: boolean | undefined;
  /** Stop before the new keys are used, and again before the old ones are dropped. */
  pause?: boolean | undefined;
  /** Restart no pods but kube-proxy's and CoreDNS's. */
  keepPods?: boolean | undefined;
  /** Also give the cluster's own registry a new certificate and password, which the next `apply` rolls out. */
  registry?: boolean | undefined;
}

export interface RotateKeysResult {
  cluster: string;
  /** The last stage that was completed, if the rotation is paused. */
  pausedAfter: KeyRotation["stage"] | undefined;
  /** The keys that are replaced. */
  keys: ("service-account" | "encryption" | "registry")[];
}

/** Replaces the service-account key and the key for Secrets, in stages that keep the API up. After any interruption, call it again. */
export function rotateKeys(options: RotateKeysOptions): Promise<RotateKeysResult> {
  const { name, keepPods = false } = options;
  return Session.open(name, { name: "rotate-keys", changes: true, logged: true }, options, async (session) => {
    const record = await session.existingRecord();
    refuse(guardUnfinished(record));
    const stored = await session.state.keys();
    if (options.registry && !stored.registry) {
      const hint = "leave --registry out.";
      throw new GarboardError("invalid-option", `${name} has no registry of its own`, { hint });
    }
    const { policy, world } = await observeWith(session, stored);
    refuse(guardKeys(record, stored, world.hosts), "bad-state");
    refuse(guardKeyRotation(record, stored, world));
    if (!stored.keyRotation) refuse(needApi(name, world, "no rotation begins"));
    const { next } = stored.keyRotation ?? {};
    const withEncryption = next ? next.encryption !== undefined : ownsEncryption(stored, world);
    await announce(session, record, world, { keys: stored, withEncryption, keepPods }, options);
    await session.confirm(`Rotate the keys of ${name}?`, options.yes);

    // The API servers that answered at first may not be those that do after a stage.
    const servers = session.routes(record.hosts.filter(runsApiServer), record.cluster);
    const api = await session.client(servers, stored);
    const patiently = <T>(action: () => Promise<T>): Promise<T> =>
      retry(action, { signal: session.signal, attempts: 20 });
    const advance = (keys: ClusterKeys): Promise<ClusterKeys> =>
      patiently(async () => {
        await revokeBundlesWithKeys(api, record);
        return keys.keyRotation?.next
          ? advanceKeyRotation(keys, await apiTime(api))
          : beginKeyRotation(keys, withEncryption);
      });
    const begun = stored.keyRotation ? stored : await advance(stored);
    const keys = options.registry ? { ...begun, registry: await registryKeys(undefined, Date.now()) } : begun;
    const pausedAfter = await runStages(
      session,
      { policy: { ...policy, keys }, world },
      {
        field: "keyRotation",
        subject: "the keys",
        pauses: options.pause ? ["trust", "tokens"] : [],
        guard: (seen) => guardKeyRotation(record, seen.policy.keys, seen.world),
        async plan(seen) {
          const isDue = seen.policy.keys.keyRotation?.stage === "tokens";
          const holders = isDue ? await patiently(() => observeHolders(session, seen.world)) : undefined;
          return planKeyStage(record, seen.policy, seen.world, keepPods, holders);
        },
        async check(seen) {
          const problems = await patiently(() => stragglers(api, record, seen));
          if (problems.length > 0) throw new GarboardError("refused", "the rotation waits", { problems });
        },
        advance: (now) => (now.keyRotation?.stage === "drop" ? advanceKeyRotation(now, "") : advance(now)),
      },
    );
    const replaced: RotateKeysResult["keys"] = ["service-account"];
    if (withEncryption) replaced.push("encryption");
    if (options.registry) replaced.push("registry");
    return { cluster: name, pausedAfter, keys: replaced };
  });
}

function needApi(name: string, { api }: OwnWorld, consequence: string): Problem[] {
  const hint = `\`garboard diagnose ${name}\` shows why.`;
  return api ? [] : [{ message: `no API server answers, so ${consequence}`, hint }];
}

async function announce(
  session: Session,
  record: ClusterRecord,
  world: OwnWorld,
  choices: { keys: ClusterKeys; withEncryption: boolean; keepPods: boolean },
  { registry }: RotateKeysOptions,
): Promise<void> {
  const { api, client } = world;
  const [pods = [], secrets = [], bundles = []] = api
    ? await Promise.all([tokenHolders(client), listTokenSecrets(client), bundlesWithKeys(client, record)])
    : [];
  const { changes, warnings } = describeKeyRotation(record, world, {
    ...choices,
    pods,
    secrets: secrets.map(secretName),
  });
  const enrolled = enrolledNodes(api?.nodes, record.hosts).filter(holdsKeys);
  warnings.push(...needBundles(record.cluster, enrolled, "the rotation stops for it after trust, switch and drop"));
  for (const id of bundles) {
    changes.push({ action: "remove", subject: `bundle/${id}`, reasons: ["revoke it: it holds the old keys"] });
  }
  if (registry) {
    const reasons = ["make a new certificate and password"];
    changes.push({ action: "change", subject: "registry", reasons, effect: "the next apply rolls them out" });
  }
  session.announce({ changes, warnings, steps: [], unreachable: [] });
}

/** A bundle of a group that the file no longer has may be a control plane's. */
async function bundlesWithKeys(api: KubeClient, { cluster, enrols = [] }: ClusterRecord): Promise<string[]> {
  if (!enrols.some((role) => holdsKeys({ role }))) return [];
  const harmless = new Set(cluster.spec.groups.filter((group) => !holdsKeys(group)).map(({ name }) => name));
  return (await listTokens(api)).filter(({ group }) => !harmless.has(group)).map(({ id }) => id);
}

/** A control plane that joined with the keys of an earlier stage would write Secrets that the others cannot read. */
async function revokeBundlesWithKeys(api: KubeClient, record: ClusterRecord): Promise<void> {
  for (const id of await bundlesWithKeys(api, record)) await revokeToken(api, id);
}

async function observeHolders(session: Session, world: OwnWorld): Promise<Holders> {
  const { client, hosts } = world;
  refuse(needApi(session.name, world, "the pods' tokens cannot be checked"));
  const pods = await tokenHolders(client);
  const files = await mapAtOnce(64, hosts, async (host) => {
    const own = pods.filter(({ spec }) => spec.nodeName === host.name);
    return [host.name, await readTokenFiles(own, (action) => quietly(session, host, action))] as const;
  });
  const accounts = await client.list(`${CORE}/serviceaccounts`, { labelSelector: LABEL.federation });
  return { files: new Map(files), isFederated: accounts.length > 0 };
}

/** What has not followed the present stage, among all that garboard cannot log in to. */
async function stragglers(api: KubeClient, record: ClusterRecord, { policy, world }: Observed): Promise<Problem[]> {
  const { stage, since = "" } = policy.keys.keyRotation ?? {};
  const enrolled = enrolledNodes(await api.list<NodeObject>("/api/v1/nodes"), record.hosts);
  const why = `the rotation is at the stage ${stage}`;
  const problems = needBundles(record.cluster, lackingKeys(enrolled, policy.keys), why, ". Then run this again");
  if (stage !== "tokens") return problems;
  const seen = new Set<string | undefined>(world.hosts.map(({ name }) => name));
  const unseen = (await tokenHolders(api)).filter(({ spec }) => !seen.has(spec.nodeName));
  return [...problems, ...guardUnseenTokens(unseen, since, await apiTime(api))];
}
