import { GarboardError } from "../../errors.ts";
import { baseOf, type KubeClient, parse } from "../../kube/client.ts";
import { type Collection, groupOf, pathIn } from "../../kube/kinds.ts";
import { base64 } from "../../kube/kubeconfig.ts";
import type { KubeObject, Metadata } from "../../kube/objects.ts";
import { keyOf, METADATA, Watch } from "../../kube/watch.ts";
import { dig } from "../../os/data.ts";
import { sha256 } from "../../os/files.ts";
import { ANNOTATION, LABEL, MANAGER } from "../names.ts";
import {
  deleteSeen,
  epochOn,
  holdsData,
  identityOf,
  isInhabited,
  isPlaced,
  type Place,
  placeableKinds,
  release,
  setAside,
} from "../owned.ts";
import type { Duty } from "./duty.ts";

/** An object that a member should have. */
export interface Wanted extends Place {
  kind: Collection;
  manifest: KubeObject;
  placement: string;
  /** A namespace that only has to exist. */
  isImplied?: boolean;
}

/** What is kept of an object in a member. */
export interface Held {
  metadata: Metadata;
  isOurs: boolean;
  epoch: number;
  placement: string | undefined;
  /** A digest of which fields are ours. Whoever edits or removes a field takes it from us, so this shows drift. */
  fields: string;
  readyReplicas: number;
}

export const AT_ONCE = 8;

const digests = new WeakMap<KubeObject, string>();

export function digestOf({ manifest, placement }: Wanted): string {
  const digest = digests.get(manifest) ?? sha256(JSON.stringify(manifest)).slice(0, 24);
  digests.set(manifest, digest);
  return `${digest} ${placement}`;
}

/** The placed objects in one member, and the conditional writes that change them. */
export class Holdings {
  private readonly watches = new Map<string, { kind: Collection; watch: Watch<Held> }>();
  /** What each object was last made from, and how it came out. */
  private readonly written = new Map<string, { digest: string; fields: string; uid: string | undefined }>();
  private readonly duty: Duty;
  private readonly api: KubeClient;
  private readonly signal: AbortSignal;
  private readonly onChange: () => void;
  private discoveredAt = -Infinity;

  constructor(duty: Duty, api: KubeClient, signal: AbortSignal, onChange: () => void) {
    this.duty = duty;
    this.api = api.fork(signal, { sockets: Infinity, timeout: 30_000 });
    this.signal = signal;
    this.onChange = onChange;
  }

  /** Starts watching the kinds that the member has gained. */
  async discover(): Promise<void> {
    const { id, resources } = this.duty.settings;
    if (this.watches.size === resources.length || performance.now() - this.discoveredAt < 5000) return;
    for (const kind of await placeableKinds(this.api, resources)) {
      const type = `${kind.group}/${kind.kind}`;
      if (this.watches.has(type)) continue;
      const watch = new Watch(this.api, pathIn(kind, {}), this.signal, {
        labelSelector: `${LABEL.placed}=${id}`,
        metadataOnly: kind.resource !== "deployments.apps",
        keep: (object) => this.sight(kind, object),
        onChange: this.onChange,
      });
      this.watches.set(type, { kind, watch });
    }
    this.discoveredAt = performance.now();
  }

  /** Some kind has been neither listed nor refused yet. */
  get isStarting(): boolean {
    return [...this.watches.values()].some(({ watch }) => !watch.isSynced && !watch.trouble);
  }

  kindOf(manifest: KubeObject): Collection | undefined {
    return this.watches.get(`${groupOf(manifest)}/${manifest.kind}`)?.kind;
  }

  get(wanted: Wanted): Held | undefined {
    return this.watchOf(wanted.kind)?.get(keyOf(wanted));
  }

  all(): { kind: Collection; held: Held }[] {
    return [...this.watches.values()].flatMap(({ kind, watch }) => watch.values().map((held) => ({ kind, held })));
  }

  isCurrent(wanted: Wanted): boolean {
    const [held, written] = [this.get(wanted), this.written.get(this.identity(wanted.kind, wanted))];
    const isSame = held?.fields === written?.fields && held?.metadata.uid === written?.uid;
    return !!held?.isOurs && held.epoch === this.duty.term.epoch && isSame && written?.digest === digestOf(wanted);
  }

  /** Resolves to false if the name belongs to an object that is not ours. */
  async apply(wanted: Wanted, isLikelyForeign: boolean): Promise<boolean> {
    const { kind, manifest, name, namespace } = wanted;
    const { term, settings, counts } = this.duty;
    const identity = this.identity(kind, wanted);
    const path = pathIn({ ...kind, base: baseOf(manifest.apiVersion) }, wanted);
    const accept = kind.resource === "deployments.apps" ? undefined : METADATA;
    const read = async (): Promise<Held | undefined> => {
      const reply = await this.api.send({ method: "GET", path, accept });
      return reply.status === 404 ? undefined : this.sight(kind, parse(reply, path));
    };
    const { status: _, metadata: own, ...content } = kind.resource === "secrets" ? encoded(manifest) : manifest;
    const stamp = {
      [ANNOTATION.identity]: identity,
      [ANNOTATION.placement]: wanted.placement,
      [ANNOTATION.epoch]: String(term.epoch),
    };
    const marks = {
      labels: { ...own.labels, [LABEL.placed]: settings.id },
      annotations: { ...own.annotations, ...stamp },
    };

    let held = isLikelyForeign ? await read() : this.get(wanted);
    for (let attempt = 1; ; attempt++) {
      // `kubectl replace` wipes the marks off what is still the object that we made.
      if (held && !held.isOurs && held.metadata.uid !== this.written.get(identity)?.uid) return false;
      term.check(held?.epoch);
      if (held?.metadata.deletionTimestamp) throw new GarboardError("api", "it is being deleted", { transient: true });
      // No object has version 1, and the version of one that does not exist is not looked at. So that only creates.
      const { uid, resourceVersion = "1" } = held?.metadata ?? {};
      const body = {
        ...content,
        metadata: { name, namespace, ...marks, finalizers: own.finalizers, uid, resourceVersion },
      };
      const query = `?fieldManager=${MANAGER}&force=true&fieldValidation=Strict`;
      const reply = await this.api.send({
        method: "PATCH",
        path: path + query,
        body,
        type: "application/apply-patch+yaml",
        accept,
      });
      if (reply.status === 409 && attempt < 5) {
        held = await read();
        continue;
      }
      const result = parse<KubeObject>(reply, path);
      this.watchOf(kind)?.note(result);
      this.written.set(identity, {
        digest: digestOf(wanted),
        fields: fieldsOf(result.metadata),
        uid: result.metadata.uid,
      });
      counts.applied++;
      return true;
    }
  }

  /** A volume stays, and a namespace in which others keep things is given up. */
  async prune(kind: Collection, { metadata, epoch }: Held): Promise<void> {
    const isKept = kind.resource === "namespaces" && (await isInhabited(this.api, metadata.name));
    this.duty.term.check(epoch);
    await (holdsData(kind) ? setAside : isKept ? release : deleteSeen)(this.api, kind, metadata);
    this.watchOf(kind)?.forget(metadata);
    this.written.delete(this.identity(kind, metadata));
    this.duty.counts.pruned++;
  }

  private identity(kind: Collection, place: Place): string {
    return identityOf(this.duty.settings.id, kind, place);
  }

  private watchOf({ group, kind }: Collection): Watch<Held> | undefined {
    return this.watches.get(`${group}/${kind}`)?.watch;
  }

  private sight(kind: Collection, { metadata, status }: KubeObject): Held {
    const { name, namespace, uid, resourceVersion, deletionTimestamp } = metadata;
    const isOurs = isPlaced(this.duty.settings.id, kind, metadata);
    return {
      metadata: { name, namespace, uid, resourceVersion, deletionTimestamp },
      isOurs,
      epoch: isOurs ? epochOn(metadata) : 0,
      placement: metadata.annotations?.[ANNOTATION.placement],
      fields: fieldsOf(metadata),
      readyReplicas: Number(dig(status, "readyReplicas") ?? 0),
    };
  }
}

/** `stringData` is not stored, so an edit of what it became would not show. */
function encoded({ stringData, ...secret }: KubeObject): KubeObject {
  const pairs = Object.entries(stringData ?? {}).map(([key, value]) => [key, base64(String(value))]);
  return { ...secret, data: { ...(secret.data as object), ...Object.fromEntries(pairs) } };
}

function fieldsOf({ managedFields }: Metadata): string {
  const own = managedFields?.find(({ manager, operation }) => manager === MANAGER && operation === "Apply");
  return sha256(JSON.stringify(own?.fieldsV1 ?? null)).slice(0, 16);
}
