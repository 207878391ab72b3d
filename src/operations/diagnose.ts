import { readdir, readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { count } from "../errors.ts";
import type { Pod } from "../kube/objects.ts";
import { readUserContent } from "../node/config.ts";
import { checkOutput, ifExists, writePrivate } from "../os/files.ts";
import { lastLines } from "../os/process.ts";
import { configOf, localKeysIn } from "../pki/encryption.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import { providerOf, providerSecretsOf } from "../providers/lookup.ts";
import { examine, orWithout } from "../reconcile/health.ts";
import { Session } from "../reconcile/session.ts";
import type { Options } from "../reconcile/types.ts";
import { SSH_SECRETS } from "../spec/cluster.ts";
import { textsIn } from "../spec/masked.ts";
import type { ClusterRecord } from "../state/state.ts";
import { packArchive } from "../support/archive.ts";
import { findCauses } from "../support/causes.ts";
import type { Evidence, Finding, KubeEvent } from "../support/evidence.ts";

export interface DiagnoseOptions extends Options {
  name: string;
  /** Where to write the support archive. Default: beside the cluster's logs. */
  out?: string | undefined;
}

export interface Diagnosis {
  cluster: string;
  /** The likeliest cause first. */
  findings: Finding[];
  /** The path of the support archive, a .tar.gz. */
  archive: string;
}

const LOGS_KEPT = 5;
const LOG_LINES = 2000;

/** Names the likely causes of a cluster's trouble, and writes a support archive. It needs no host to be up. */
export function diagnose(options: DiagnoseOptions): Promise<Diagnosis> {
  const { name, out } = options;
  return Session.open(name, { name: "diagnose" }, options, async (session) => {
    if (out) await checkOutput(out);
    const record = await session.existingRecord();
    const keys = await session.state.keys();
    session.emit({ type: "stage", message: `looking at ${count(record.hosts.length, "host")}` });
    const evidence = await gather(session);
    const redact = await redactorFor(session, record, keys);
    // Before they are quoted, since a quote may cut a secret in two.
    for (const { sections } of evidence.hosts)
      for (const [part, text] of Object.entries(sections)) sections[part] = redact(text);
    const findings = findCauses(evidence).map((found) => ({
      ...found,
      message: redact(found.message),
      log: found.log && redact(found.log),
    }));

    const folder = join(session.folders.logs, name);
    const logs: Record<string, string> = {};
    const names = ((await ifExists(readdir(folder))) ?? []).filter((file) => /(?<!-plan)\.log$/.test(file));
    for (const file of names.sort().slice(-LOGS_KEPT)) {
      logs[file] = lastLines(await readFile(join(folder, file), "utf8"), LOG_LINES);
    }
    const archive = resolve(out ?? join(folder, `${new Date().toISOString().replaceAll(":", "")}-support.tar.gz`));
    await writePrivate(archive, await packArchive(evidence, findings, logs, redact));
    return { cluster: name, findings, archive };
  });
}

async function gather(session: Session): Promise<Evidence> {
  const { client, api, ...evidence } = await examine(session, { components: true, logs: true });
  const read = async (): Promise<{ pods: Pod[]; events: KubeEvent[] }> => ({
    pods: await client.list<Pod>("/api/v1/namespaces/kube-system/pods"),
    events: await client.list<KubeEvent>("/api/v1/namespaces/kube-system/events", { fieldSelector: "type=Warning" }),
  });
  return { ...evidence, api: api && { ...api, ...(await orWithout(session, "from the API", read())) } };
}

async function redactorFor(
  session: Session,
  { cluster, hosts }: ClusterRecord,
  keys: ClusterKeys,
): Promise<(text: string) => string> {
  const { secrets } = session;
  const what = "a secret that the cluster file names, so logs are not searched for it";
  const content = await orWithout(session, what, readUserContent(cluster, secrets));
  const logins = hosts.flatMap(({ target }) => SSH_SECRETS.map((key) => target.ssh[key]));
  const named = [...logins, ...providerSecretsOf(cluster)];
  for (const secret of new Map(named.map((one) => [JSON.stringify(one), one])).values()) {
    await orWithout(session, what, secrets.reveal(secret));
  }
  const stored = textsIn({ ...keys, rotation: keys.rotation?.others, keyRotation: keys.keyRotation?.next });
  stored.push(...[configOf(keys), ...(keys.retired ?? [])].flatMap(localKeysIn).map(({ secret }) => secret));
  if (keys.machines) {
    const { MachineKeys } = await import("../pki/machines.ts");
    const derived = new MachineKeys(keys.machines);
    for (const purpose of providerOf(cluster).machineKeys?.passwords ?? []) stored.push(derived.password(purpose));
  }
  secrets.learn(cluster, content?.files);
  for (const text of [...stored, ...textsIn({ ...content, files: undefined })]) secrets.suspect(text);
  return (text) => secrets.redact(text);
}
