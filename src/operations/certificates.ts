import { resolve } from "node:path";
import { guardAsFound } from "../cluster/checks/adopted.ts";
import { needBundles } from "../cluster/checks/enrolled.ts";
import { guardRotation } from "../cluster/checks/rotation.ts";
import { guardKeys, guardUnfinished } from "../cluster/checks/state.ts";
import { type Enrolled, enrolledNodes } from "../cluster/observe/enrolled.ts";
import { type OwnWorld, observeOwnHosts } from "../cluster/observe/observe.ts";
import { describeRotation, planCertificates, stageSteps } from "../cluster/plan/certificates.ts";
import { lackingTrust } from "../cluster/plan/enrolled.ts";
import { apiClients } from "../cluster/steps/pods.ts";
import { GarboardError, refuse } from "../errors.ts";
import { inspect, type KeyPair } from "../pki/certificates.ts";
import { advanceRotation, beginRotation, type ClusterKeys, type Rotation } from "../pki/keys.ts";
import { readCa } from "../pki/supplied.ts";
import { awaitHealth } from "../reconcile/health.ts";
import { type ApplyResult, isOutsideFile } from "../reconcile/outcome.ts";
import { type Observed, observeWith, runStages } from "../reconcile/rotation.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { runsStaticPods } from "../spec/roles.ts";
import type { ClusterRecord } from "../state/state.ts";
import type { Finding } from "../support/evidence.ts";
import { type CertificateExpiry, expiries } from "../support/expiry.ts";

export interface CertificateList {
  cluster: string;
  certificates: CertificateExpiry[];
  unreachable: string[];
}

/** Every certificate in the state and on the hosts. It needs no API server. */
export function listCertificates(options: Options & { name: string }): Promise<CertificateList> {
  return Session.open(options.name, { name: "certs" }, options, async (session) => {
    const record = await session.existingRecord();
    const { hosts } = await observeOwnHosts(record, record.hosts, session.observer());
    const seen = new Set(hosts.map(({ name }) => name));
    const unreachable = record.hosts.map(({ name }) => name).filter((name) => !seen.has(name));
    return { cluster: options.name, certificates: expiries(await session.state.keys(), hosts), unreachable };
  });
}

export interface RenewOptions extends Options {
  name: string;
  /** Go ahead without asking. */
  yes?: boolean | undefined;
}

/** Renews the control planes' certificates one node at a time, and any kubelet's that is due. Expired ones too. */
export function renewCertificates(options: RenewOptions): Promise<ApplyResult> {
  const { name } = options;
  return Session.open(name, { name: "renew", changes: true, logged: true }, options, async (session) => {
    const record = await session.existingRecord();
    refuse(guardUnfinished(record));
    const { policy, world } = await observeWith(session, await session.state.keys());
    refuse(guardKeys(record, policy.keys, world.hosts), "bad-state");
    refuse(guardAsFound(record, world.hosts));
    const plan = planCertificates(record, { ...policy, renewAll: true }, world);
    const enrolled = enrolledNodes(world.api?.nodes, record.hosts).filter(runsStaticPods);
    plan.warnings.push(...needBundles(record.cluster, enrolled, "that renews a control plane's certificates"));
    if (plan.servers.length === 0)
      refuse([{ message: "no control plane can be reached", hint: "bring one back first." }]);
    session.announce(plan);
    await session.confirm(`Renew the certificates of ${name}?`, options.yes);
    await session.run(plan.steps, plan.servers);
    const isExpected = (fault: Finding): boolean => isOutsideFile(record, fault);
    const faults = await awaitHealth(session, isExpected);
    const { changes, unreachable } = plan;
    return { cluster: name, changes, unreachable, pending: [], faults, converged: faults.every(isExpected) };
  });
}

export interface RotateOptions extends RenewOptions {
  /** The files of the new cluster CA. Default: one is made. */
  cert?: string | undefined;
  key?: string | undefined;
  /** Stop before reissuing, and again before dropping the old CAs. */
  pause?: boolean | undefined;
  /** Restart no pods but kube-proxy's and CoreDNS's. */
  keepPods?: boolean | undefined;
}

export interface RotateResult {
  cluster: string;
  /** The last stage that was completed, if the rotation is paused. */
  pausedAfter: Rotation["stage"] | undefined;
}

async function newCa(
  { cert, key }: RotateOptions,
  record: ClusterRecord,
  keys: ClusterKeys,
): Promise<KeyPair | undefined> {
  const refused = (message: string, hint: string): GarboardError =>
    new GarboardError("invalid-option", message, { hint });
  if (!cert && !key && (keys.rotation || !record.cluster.spec.ca)) return undefined;
  if (!cert || !key)
    throw refused(
      "the new CA needs a certificate and a key",
      "give --cert and --key. For a CA that garboard makes, give neither, and have no `ca` in the file.",
    );
  const ca = await readCa({ certFile: resolve(cert), keyFile: resolve(key) });
  const isComing =
    ca.cert === (["trust", "clients"].includes(keys.rotation?.stage ?? "") ? keys.rotation?.others?.ca : keys.ca)?.cert;
  if (keys.rotation && !isComing)
    throw refused("a rotation to another CA is unfinished", "finish it first, with neither --cert nor --key.");
  if (!keys.rotation && isComing) throw refused("the cluster has this CA already", "give another.");
  if ((inspect(ca.cert)?.expires.getTime() ?? 0) < Date.now()) throw refused(`${cert} has expired`, "give another.");
  return ca;
}

/** Replaces the cluster, etcd and front-proxy CAs, in stages that keep the API up. After any interruption, call it again. */
export function rotateCa(options: RotateOptions): Promise<RotateResult> {
  const { name, keepPods = false } = options;
  return Session.open(name, { name: "rotate-ca", changes: true, logged: true }, options, async (session) => {
    const record = await session.existingRecord();
    refuse(guardUnfinished(record));
    const stored = await session.state.keys();
    const supplied = await newCa(options, record, stored);
    const keys = stored.rotation ? stored : await beginRotation(stored, supplied, Date.now());
    const { policy, world } = await observeWith(session, keys);
    refuse(guardKeys(record, stored, world.hosts), "bad-state");
    refuse(guardRotation(record, world));
    if (!world.api && keys.rotation?.stage === "trust" && !stored.rotation) {
      refuse([
        {
          message: "no API server answers, so no rotation begins",
          hint: `\`garboard certs renew ${name}\` revives a cluster whose certificates have expired.`,
        },
      ]);
    }
    const outline = describeRotation(policy, world.api ? await apiClients(world.client) : [], keepPods);
    const enrolled = ({ api }: OwnWorld): Enrolled[] => enrolledNodes(api?.nodes, record.hosts);
    outline.warnings.push(
      ...needBundles(record.cluster, enrolled(world), "the rotation stops for it after the stages trust and reissue"),
    );
    session.announce({ ...outline, steps: [], unreachable: [] });
    await session.confirm(`Rotate the CAs of ${name}?`, options.yes);
    const { cert, key } = options;
    if (record.cluster.spec.ca && cert && key) {
      const spec = { ...record.cluster.spec, ca: { certFile: resolve(cert), keyFile: resolve(key) } };
      await session.state.update((latest) => ({ ...latest, cluster: { ...latest.cluster, spec } }));
    }

    // Until it has followed this stage, the next would cut an enrolled node off.
    const check = ({ policy: { keys: staged }, world: seen }: Observed): void => {
      const stage = staged.rotation?.stage;
      const behind = needBundles(
        record.cluster,
        lackingTrust(enrolled(seen), staged),
        `the rotation is at the stage ${stage}`,
        stage === "drop" ? "" : ". Then run this again",
      );
      if (stage === "drop") for (const problem of behind) session.emit({ type: "warning", problem });
      else if (behind.length > 0)
        throw new GarboardError("refused", "the rotation waits for enrolled nodes", { problems: behind });
    };
    const pausedAfter = await runStages(
      session,
      { policy, world },
      {
        field: "rotation",
        subject: "the CAs",
        pauses: options.pause ? ["clients", "reissue"] : [],
        guard: (seen) => guardRotation(record, seen.world),
        plan: (seen) => planCertificates(record, seen.policy, seen.world, stageSteps(seen.policy.keys, keepPods)),
        check,
        advance: advanceRotation,
      },
    );
    return { cluster: name, pausedAfter };
  });
}
