import { retry } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { count, GarboardError, isTransient, messageOf } from "../../errors.ts";
import { type KubeClient, parse } from "../../kube/client.ts";
import { type Collection, discover, type ObjectName, pathIn } from "../../kube/kinds.ts";
import { metadataIn } from "../../kube/metadata.ts";
import { METADATA } from "../../kube/watch.ts";
import { formatList } from "../../os/format.ts";
import { mapAtOnce } from "../../os/parallel.ts";
import { covers } from "../../pki/encryption.ts";
import type { HostRecord } from "../../state/state.ts";
import { type ClusterStep, clusterStep, onAny } from "./runtime.ts";

// Steps that leave nothing in etcd which an old key for Secrets could read.

const AT_ONCE = 4;
/** With this many refusals the cause is general, and trying the rest would only take time. */
const MOST_REFUSALS = 50;

/** The kinds that the API server stores itself. An aggregated API has its own storage, and may be down. */
async function storedKinds(api: KubeClient, patterns: string[]): Promise<Collection[]> {
  const services = await api.list<{ spec: { group?: string; service?: object } }>(
    "/apis/apiregistration.k8s.io/v1/apiservices",
  );
  const aggregated = new Set(services.flatMap(({ spec }) => (spec.service ? [spec.group] : [])));
  const isWanted = (group: string): boolean =>
    !aggregated.has(group) && patterns.some((one) => covers(one.replace(/^[^.]*/, "*"), `any.${group}`));
  return (await discover(api, isWanted)).filter(({ resource }) => patterns.some((one) => covers(one, resource)));
}

/** All are read before any write, so that the listing does not expire. */
async function namesOf(api: KubeClient, kind: Collection): Promise<ObjectName[]> {
  const names = [];
  for await (const { name, namespace } of metadataIn(api, pathIn(kind, {}))) names.push({ name, namespace });
  return names;
}

/**
 * The API server stores an object again if a key that no longer writes had encrypted it, even for an empty patch. That
 * conflicts with no other writer, and is allowed for an immutable Secret. Resolves to why it was refused, if it was.
 */
async function touch(api: KubeClient, path: string, { signal }: StepControl): Promise<string | undefined> {
  const call = { method: "PATCH", path, body: {}, type: "application/merge-patch+json", accept: METADATA };
  let isAnswered = false;
  const attempt = async (): Promise<undefined> => {
    isAnswered = false;
    const reply = await api.send(call);
    isAnswered = true;
    if (reply.status !== 404) parse(reply, path);
  };
  return retry(attempt, { signal, attempts: 4 }).catch((error: unknown) =>
    isAnswered || !isTransient(error) ? (signal.throwIfAborted() ?? messageOf(error)) : Promise.reject(error),
  );
}

/** Every API server must write with the new key already. `patterns` are the resources of the EncryptionConfiguration. */
export function rewriteEncrypted(patterns: string[]): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    const api = await runtime.api();
    const refusals = new Map<string, string>();
    for (const kind of await storedKinds(api, patterns)) {
      const names = await namesOf(api, kind);
      await mapAtOnce(AT_ONCE, names, async (one, i) => {
        if (refusals.size >= MOST_REFUSALS) return;
        if (i % 500 === 0) control.waiting(`${names.length - i} more ${kind.resource} to be rewritten`);
        const refusal = await touch(api, pathIn(kind, one), control);
        if (refusal) refusals.set(`${kind.kind} ${[one.namespace ?? [], one.name].flat().join("/")}`, refusal);
      });
    }
    if (refusals.size === 0) return;
    const many = refusals.size >= MOST_REFUSALS ? `${MOST_REFUSALS} objects or more` : count(refusals.size, "object");
    const message = `${many} could not be rewritten (${formatList([...refusals.keys()].sort())}): ${[...refusals.values()][0]}`;
    throw new GarboardError("refused", message, {
      hint: "have that webhook or policy let the user garboard update them, or delete them, and run this again. Both keys stay until then.",
    });
  };
  return { ...clusterStep("rewrite", "encrypt everything with the new key", run), deadline: 6 * 60 * 60_000 };
}

/** Earlier revisions, and the database's free pages, would go into every later snapshot. */
export function compactEtcd(members: HostRecord[]): ClusterStep {
  const run: ClusterStep["run"] = async (runtime, control) => {
    await onAny(members, (host) => runtime.perform(host, { script: "compact" }, control));
  };
  return { ...clusterStep("compact", "compact and defragment etcd", run), deadline: 60 * 60_000 };
}
