import { waitUntil } from "../engine/retry.ts";
import type { Step } from "../engine/step.ts";
import { GarboardError } from "../errors.ts";
import { type KubeClient, parse } from "../kube/client.ts";
import type { Condition, KubeObject } from "../kube/objects.ts";
import { dig } from "../os/data.ts";
import { findActive } from "./active.ts";
import { comparePlacements } from "./compare.ts";
import { controllerIn, epochOf, noteOf } from "./leases.ts";
import { GROUP, LABEL, PATH } from "./names.ts";
import type { Sight } from "./observe.ts";
import type { Placement, PlacementSpec } from "./placement.ts";
import type { World } from "./plan.ts";
import { step } from "./steps.ts";

/** What is not yet as it should be. One with a `hint` is a failure, unless it passes within `patience`. */
interface Holdup {
  message: string;
  hint?: string;
  patience?: number;
}

/** Enough for an object whose kind has only just come. */
const PATIENCE = 12_000;

export function healthOf(profile: KubeObject | undefined): Condition | undefined {
  return (dig(profile, "status", "conditions") as Condition[] | undefined)?.find(
    ({ type }) => type === "ControlPlaneHealthy",
  );
}

/** Gives the active controller the file's placements, and waits until all that can be reached is as it should be. */
export function settle(world: World): Step<unknown> {
  return step("federation/settle", undefined, "wait for the federation", (control) => {
    let failingSince: number | undefined;
    return waitUntil(control, async () => {
      const { message, hint, patience = PATIENCE } = (await advance(world, control.signal)) ?? {};
      failingSince = hint ? (failingSince ?? performance.now()) : undefined;
      if (!message || performance.now() - (failingSince ?? Infinity) < patience) return message;
      throw new GarboardError("refused", message, { hint });
    });
  });
}

async function advance({ file, settings, sights }: World, signal: AbortSignal): Promise<Holdup | undefined> {
  const controllers = sights.filter(({ entry, facts }) => facts && entry.isController);
  const members = sights.filter(({ entry, facts }) => facts && entry.labels).map(({ entry }) => entry.id);
  const active = await findActive(sights, settings.leaseSeconds, signal);
  const [home, note] = [controllers.find(({ entry }) => entry.id === active?.controller), noteOf(active?.lease)];
  const lost = await unreached(controllers, members);
  if (!home || note?.revision !== settings.revision) return lost ?? { message: "a controller to become active" };
  const live = await home.api.list<Placement>(PATH.placements);
  if (await writePlacements(home.api, live, file.placements)) return { message: "the placements" };
  const listed = live.filter(({ metadata }) => file.placements.has(metadata.name));
  const holdup = lost ?? listed.map((one) => unplaced(one, members, epochOf(active?.lease))).find(Boolean);
  if (holdup) return holdup;
  if (settings.dns && note.dns === undefined) return { message: "DNS" };
  if (note.dns) {
    const hint = `check \`dns\`, and that pods in ${home.entry.name} reach it.`;
    return { message: `the controller cannot publish in DNS: ${note.dns}`, hint };
  }
  const blank = controllers.find(({ entry }) => !note.copies.some((name) => controllerIn(name) === entry.id));
  return blank && { message: `${blank.entry.name} to get its copy of the placements` };
}

function unplaced({ metadata, status }: Placement, members: readonly string[], epoch: number): Holdup | undefined {
  const subject = `the placement ${metadata.name}`;
  if (status?.observedGeneration !== metadata.generation || status?.epoch !== epoch) return { message: subject };
  const behind = status.members?.filter(({ name, state }) => state !== "Applied" && members.includes(name)) ?? [];
  const failed = behind.find(({ state }) => state === "Failed");
  if (!failed) return behind[0] && { message: `${subject} in ${behind[0].name}` };
  const hint = "correct that, and apply again. The controller keeps trying.";
  return { message: `${subject} fails in ${failed.name}: ${failed.message}`, hint };
}

/** A member that this machine reaches and a controller's pod does not. */
async function unreached(controllers: readonly Sight[], members: readonly string[]): Promise<Holdup | undefined> {
  for (const { api, entry } of controllers) {
    const profiles = await api.list<KubeObject>(PATH.profiles);
    for (const id of members) {
      const health = healthOf(profiles.find(({ metadata }) => metadata.name === id));
      if (!health) return { message: `the controller in ${entry.name} to reach ${id}` };
      if (health.status === "True") continue;
      const hint = "open the way from its pods, or give that member a `server` that they reach, and apply again.";
      return {
        message: `the controller in ${entry.name} cannot reach ${id}: ${health.message}`,
        hint,
        patience: 40_000,
      };
    }
  }
  return undefined;
}

/** Resolves to whether anything had to be written. */
async function writePlacements(
  api: KubeClient,
  live: Placement[],
  wanted: Map<string, PlacementSpec>,
): Promise<boolean> {
  const { add, change, remove } = comparePlacements(live, wanted);
  for (const name of [...add, ...change]) {
    const before = live.find((one) => one.metadata.name === name)?.metadata;
    const metadata = { ...before, name, labels: { ...before?.labels, [LABEL.fromFile]: "true" } };
    const body = { apiVersion: `${GROUP}/v1`, kind: "Placement", metadata, spec: wanted.get(name) };
    const path = `${PATH.placements}${before ? `/${name}` : ""}?fieldManager=garboard&fieldValidation=Strict`;
    const stored = parse<Placement>(await api.send({ method: before ? "PUT" : "POST", path, body }), path);
    if (comparePlacements([stored], wanted).change.length > 0) {
      throw new GarboardError("refused", `the API did not store the placement ${name} as it was sent`, {
        hint: "look for a webhook that changes it.",
      });
    }
  }
  for (const name of remove) await api.delete(`${PATH.placements}/${name}`);
  return add.length + change.length + remove.length > 0;
}
