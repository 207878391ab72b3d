import { retry } from "../../engine/retry.ts";
import type { StepControl } from "../../engine/step.ts";
import { GarboardError, hasCode, messageOf } from "../../errors.ts";
import type { Action } from "../../host/actions.ts";
import { createSshKey } from "../../host/ssh-key.ts";
import type { Layer } from "../../image/image.ts";
import { asset, readChunks } from "../../os/files.ts";
import type { HostRecord } from "../../state/state.ts";
import type { NodeSeriesName } from "./names.ts";
import { type ClusterStep, hostStep, type Runtime, scriptStep } from "./runtime.ts";

// Steps that bring a layer to a host, from this machine or from another host.

/** A layer for a host, and the script that reads it there. */
export interface Parcel {
  host: HostRecord;
  layer: Layer;
  action: Action;
}

export type Delivery = ClusterStep & { parcel: Parcel };

async function send(
  { host, layer: { content }, action }: Parcel,
  runtime: Runtime,
  control: StepControl,
): Promise<void> {
  await runtime.perform(host, { ...action, input: readChunks(content), size: content.size }, control);
}

/** It sends the layer itself, unless the planner finds it a source. */
export function delivery(parcel: Parcel, name: NodeSeriesName, title: string, rank: number): Delivery {
  const step = hostStep(parcel.host, name, title, (runtime, control) => send(parcel, runtime, control));
  return { ...step, pool: "copy", rank, parcel };
}

export function isDelivery(step: ClusterStep): step is Delivery {
  return "parcel" in step;
}

export function stopSharing(host: HostRecord): ClusterStep {
  return scriptStep(host, "unshare", "stop passing the image on", { script: "share", args: ["close"] });
}

/** Another host's copy reports no progress, so it gets the time that a megabyte a second would take. */
function deadlineFor({ content }: Layer): number {
  return 5 * 60_000 + Math.ceil(content.size / 1000);
}

/** A host that passes layers on. Whatever goes wrong with that fails no step: the layer is then sent directly. */
export class Source {
  readonly host: HostRecord;
  /** The hosts that may fetch from it. */
  readonly clients = new Set<HostRecord>();
  private readonly held = new Set<string>();
  /** The hosts that failed to fetch from it. They do not try again, which could get them banned. */
  private readonly cutOff = new Set<string>();
  private login: { user: string; port: string; key: string; hostKeys: string } | undefined;

  constructor(host: HostRecord) {
    this.host = host;
  }

  open(): ClusterStep {
    return hostStep(this.host, "share", "offer the image to other hosts", (runtime, control) =>
      this.tolerating(control, async () => {
        const key = createSshKey();
        for (const line of key.secret.trim().split("\n").slice(1, -1)) runtime.secrets.add(line);
        const from = [...this.clients].map(({ nodeAddress }) => nodeAddress).join();
        const args = ["open", asset("node/relay.sh"), key.public, from];
        const said = await runtime.perform(this.host, { script: "share", args }, control);
        const [user = "", port = "", ...hostKeys] = said.trim().split("\n");
        this.login = { user, port, key: key.secret, hostKeys: hostKeys.join("\n") };
      }),
    );
  }

  /** Gets a layer to pass on, from `parent` or else from this machine. */
  hold(layer: Layer, parent: Source | undefined): ClusterStep {
    const { name, digest } = layer;
    const parcel = { host: this.host, layer, action: { script: "hold", args: [digest] } };
    const step = hostStep(this.host, `hold/${name}-${digest.slice(-8)}`, `receive ${name}`, (runtime, control) =>
      this.tolerating(control, async () => {
        if (!this.login) return;
        await (parent ? parent.bring(parcel, runtime, control) : send(parcel, runtime, control));
        this.held.add(digest);
      }),
    );
    return { ...step, deadline: deadlineFor(layer) };
  }

  /** The same step, with its layer from here. */
  supply(step: Delivery): ClusterStep {
    const { parcel } = step;
    return { ...step, deadline: deadlineFor(parcel.layer), run: (...rest) => this.bring(parcel, ...rest) };
  }

  private async bring(parcel: Parcel, runtime: Runtime, control: StepControl): Promise<void> {
    const { host, layer, action } = parcel;
    if (this.login && this.held.has(layer.digest) && !this.cutOff.has(host.name)) {
      const { user, port, key, hostKeys } = this.login;
      const way = [String(layer.content.size), user, this.host.nodeAddress, port, host.nodeAddress, key, hostKeys];
      const obtain = [layer.digest, ...(host.name === this.host.name ? [] : way)];
      try {
        await runtime.perform(host, { ...action, obtain }, control);
        return;
      } catch (error) {
        if (!hasCode(error, "not-found")) throw error;
        this.cutOff.add(host.name);
        control.log(`${this.host.name} cannot pass the image on to it, so it gets a copy of its own`);
      }
    }
    await send(parcel, runtime, control);
  }

  private async tolerating(control: StepControl, work: () => Promise<void>): Promise<void> {
    try {
      await retry(work, { signal: control.signal, attempts: 4, firstDelay: 500 });
    } catch (error) {
      if (!(error instanceof GarboardError) || error.code === "interrupted") throw error;
      this.login = undefined;
      control.log(`it cannot pass the image on, so other hosts get copies of their own: ${messageOf(error)}`);
    }
  }
}
