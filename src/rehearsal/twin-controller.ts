import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { pause, retry } from "../engine/retry.ts";
import { GarboardError } from "../errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { getMetadata } from "../kube/metadata.ts";
import { VALIDATING } from "../kube/webhooks.ts";
import { assetPath, writePrivate } from "../os/files.ts";
import { lastLines } from "../os/process.ts";
import type { IsolatedMachines } from "../providers/isolated.ts";
import { OWN } from "./admission.ts";
import { type ControllerSettings, GENERATION } from "./controller/settings.ts";
import type { PodRules } from "./stand-ins.ts";

export const PROGRAM = "../dist/bin/twin.cjs";
const PATIENCE = 90_000;

/** The rehearsal's side of the program in controller/. */
export class TwinController {
  settings: ControllerSettings;
  private readonly file: string;
  private readonly machines: IsolatedMachines;
  private daemon: Awaited<ReturnType<IsolatedMachines["daemon"]>> | undefined;

  constructor(folder: string, machines: IsolatedMachines, settings: ControllerSettings) {
    this.file = join(folder, "controller.json");
    this.machines = machines;
    this.settings = settings;
  }

  /** Starts it if need be, and resolves once the change is in force. */
  async update(
    api: KubeClient,
    signal: AbortSignal,
    change: Partial<Pick<ControllerSettings, "isStarting">> & { rules?: Partial<PodRules> } = {},
  ): Promise<void> {
    const { rules, generation } = this.settings;
    this.settings = { ...this.settings, ...change, rules: { ...rules, ...change.rules }, generation: generation + 1 };
    await writePrivate(this.file, JSON.stringify(this.settings));
    this.daemon ??= await this.machines.daemon("controller", [
      process.execPath,
      assetPath(PROGRAM),
      "control",
      this.file,
    ]);
    const end = performance.now() + PATIENCE;
    for (let look = 1; ; look++) {
      const published = await retry(() => getMetadata(api, `${VALIDATING}/${OWN}`), { signal, within: PATIENCE });
      if (Number(published?.annotations?.[GENERATION]) === this.settings.generation) return;
      if (look % 20 === 0) await this.requireRunning();
      if (performance.now() > end) throw await this.failure("does not answer");
      await pause(100, signal);
    }
  }

  /** Without it no pod can be made, which would pass for a fault of the change. */
  async requireRunning(): Promise<void> {
    if (!(await this.daemon?.isRunning())) throw await this.failure("has stopped");
  }

  private async failure(what: string): Promise<GarboardError> {
    const log = this.daemon && lastLines(await readFile(this.daemon.log, "utf8"));
    return new GarboardError("command-failed", `the twin's controller ${what}`, { log });
  }
}
