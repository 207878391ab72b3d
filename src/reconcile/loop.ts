import { Consent } from "./consent.ts";
import { type DesiredState, replanMachines } from "./desired-state.ts";
import { execute } from "./execute.ts";
import { withProvisionedRoutes } from "./machines.ts";
import { type ApplyResult, conclude, concludeMachinesOnly } from "./outcome.ts";
import { clusterPass, firstProvisioningPass, needsProvisioning, type Pass, provisioningPass } from "./passes.ts";
import { RunRevision } from "./revision.ts";
import type { Session } from "./session.ts";

/** Runs passes of observing, planning and running until the cluster matches the file. */
export async function reconcile(session: Session, initial: DesiredState, prompt: string): Promise<ApplyResult> {
  const revision = new RunRevision(session);
  try {
    const result = await runPasses(session, initial, prompt, revision);
    await revision.end(result.converged ? "succeeded" : "unhealthy");
    return result;
  } catch (error) {
    await revision.end(session.signal.aborted ? "interrupted" : "failed");
    throw error;
  }
}

async function runPasses(
  session: Session,
  initial: DesiredState,
  prompt: string,
  revision: RunRevision,
): Promise<ApplyResult> {
  const { yes, machinesOnly } = initial.options;
  const consent = new Consent(() => session.confirm(prompt, yes));
  let desired = initial;

  const provisionMachines = async (pass: Pass): Promise<void> => {
    desired = await execute(session, desired, pass, consent, revision);
    // Only now do new machines have ids and addresses.
    desired = await replanMachines(desired);
    const rerouted = withProvisionedRoutes(await session.existingRecord(), desired.machines, machinesOnly);
    if (rerouted) await session.state.update(() => rerouted);
  };

  const reconcileCluster = async (): Promise<Pass> => {
    let pass: Pass;
    do {
      pass = await clusterPass(session, desired);
      desired = await execute(session, desired, pass, consent, revision);
      desired = { ...desired, record: await session.existingRecord() };
    } while (pass.hasNextPass);
    // A machine is deleted only after its node has left, so the planner's guards protect it too.
    await session.run(desired.machines.dispose);
    return pass;
  };

  if (needsProvisioning(desired)) await provisionMachines(await firstProvisioningPass(session, desired));
  if (machinesOnly) return concludeMachinesOnly(session, desired, consent.changes);
  let last = await reconcileCluster();

  // Slower machines join, and a rolling replacement takes its next machines.
  while (desired.machines.progress !== "settled") {
    consent.extendToRollout();
    desired = await replanMachines(desired);
    if (needsProvisioning(desired)) await provisionMachines(provisioningPass(desired));
    last = await reconcileCluster();
  }
  return conclude(session, desired, last, consent.changes);
}
