import type { Runtime } from "../cluster/steps/runtime.ts";
import type { StepControl } from "../engine/step.ts";
import { hasCode } from "../errors.ts";
import { generationsOf } from "../state/generations.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

/** Tells hosts which generation of the state is changing them. */
export class Generation {
  private readonly record: ClusterRecord;
  private readonly act: Runtime["perform"];
  private readonly told = new Map<string, Promise<unknown>>();

  constructor(record: ClusterRecord, act: Runtime["perform"]) {
    this.record = record;
    this.act = act;
  }

  /** A host is told before its first script, or a new one before the first that follows its claim. */
  readonly perform: Runtime["perform"] = async (host, action, control) => {
    const isClaim = ["claim", "adopt"].includes(action.script);
    if (!isClaim) await this.once(host, control);
    const output = await this.act(host, action, control);
    if (isClaim) this.told.delete(host.name);
    return output;
  };

  /** For the control planes, which must know of a change that touches no host. One that is down hears of the next. */
  async tell(controlPlanes: HostRecord[], signal: AbortSignal): Promise<void> {
    const control = { signal, waiting() {}, progress() {}, log() {} };
    const own = controlPlanes.filter(({ name }) => this.record.hosts.some((host) => host.name === name));
    const unlessDown = (error: unknown): unknown => hasCode(error, "unreachable") || Promise.reject(error);
    await Promise.all(own.map((host) => this.once(host, control).catch(unlessDown)));
  }

  private once(host: HostRecord, control: StepControl): Promise<unknown> {
    const { since, known } = generationsOf(this.record);
    const args = [this.record.id, ...[since, ...known].map(String)];
    const telling =
      this.told.get(host.name) ??
      this.act(host, { script: "generation", args }, control).catch((error: unknown) => {
        this.told.delete(host.name);
        throw error;
      });
    this.told.set(host.name, telling);
    return telling;
  }
}
