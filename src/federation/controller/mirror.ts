import { parse } from "../../kube/client.ts";
import { Loop } from "../../kube/loop.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { keyOf } from "../../kube/watch.ts";
import { ANNOTATION, PATH } from "../names.ts";
import { epochOn } from "../owned.ts";
import { Copy, portable } from "./copy.ts";
import type { Duty } from "./duty.ts";
import type { Site } from "./site.ts";

/** Keeps a standby's placements the same as the active controller's, for as long as `signal` lasts. */
export class Mirror {
  readonly copy: Copy;
  readonly loop: Loop;

  constructor(duty: Duty, standby: Site, signal: AbortSignal) {
    const { term, counts, log } = duty;
    const api = standby.api.fork(signal);
    const write = async (method: string, name: string, body: unknown): Promise<KubeObject> => {
      const path = method === "POST" ? PATH.placements : `${PATH.placements}/${name}`;
      term.check();
      const answer = parse<KubeObject>(await api.send({ method, path, body }), path);
      counts.copied++;
      return answer;
    };

    this.loop = new Loop({ name: `the copy in ${standby.id}`, signal, log, every: 10_000 }, async () => {
      const [ours, theirs] = [duty.copy.watch, this.copy.watch];
      if (!this.copy.name) await this.copy.confirm();
      if (!theirs.isSynced) return;
      for (const { placement } of theirs.values()) term.check(epochOn(placement.metadata));
      for (const { placement, digest } of ours.values()) {
        const there = theirs.get(keyOf(placement.metadata));
        if (there?.digest === digest && epochOn(there.placement.metadata) === term.epoch) continue;
        const { metadata, ...rest } = portable(placement);
        const annotations = { ...metadata.annotations, [ANNOTATION.epoch]: String(term.epoch) };
        const body = {
          ...rest,
          metadata: { ...metadata, annotations, resourceVersion: there?.placement.metadata.resourceVersion },
        };
        theirs.note(await write(there ? "PUT" : "POST", metadata.name, body));
      }
      for (const { placement } of theirs.values().filter((one) => !ours.get(keyOf(one.placement.metadata)))) {
        const { name, uid, resourceVersion } = placement.metadata;
        await duty.copy.confirm();
        await write("DELETE", name, { preconditions: { uid, resourceVersion } });
        theirs.forget(placement.metadata);
        log(`deleted the placement ${name} in ${standby.id}, as the active controller has none of that name`);
      }
    });
    this.copy = new Copy(standby.id, standby.api, signal, this.loop.wake);
  }
}
