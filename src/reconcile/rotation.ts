import { type OwnWorld, observeOwn } from "../cluster/observe/observe.ts";
import type { ClusterPlan } from "../cluster/plan/intent.ts";
import type { CredentialPolicy } from "../cluster/plan/node/certificates.ts";
import { type Problem, refuse } from "../errors.ts";
import type { ClusterKeys } from "../pki/keys.ts";
import type { Session } from "./session.ts";

// The loop that `certs rotate-ca` and `keys rotate` share.

export interface Observed {
  policy: CredentialPolicy;
  world: OwnWorld;
}

export async function observeWith(session: Session, keys: ClusterKeys): Promise<Observed> {
  // Each stage of a rotation is a generation of its own.
  const record = await session.existingRecord();
  const { cluster } = record;
  const world = await observeOwn(record, session.observer(), (hosts) =>
    session.client(session.routes(hosts, cluster), keys),
  );
  return { policy: { cluster, keys, now: Date.now() }, world };
}

type Field = "rotation" | "keyRotation";
type StageOf<Kind extends Field> = NonNullable<ClusterKeys[Kind]>["stage"];

export interface Stages<Kind extends Field> {
  /** Where the keys say how far it has come. */
  field: Kind;
  /** What is being rotated, for a person. */
  subject: string;
  /** The stages after which to stop. */
  pauses: StageOf<Kind>[];
  /** Why the next stage must not begin. */
  guard(observed: Observed): Problem[];
  plan(observed: Observed): ClusterPlan | Promise<ClusterPlan>;
  /** Throws if the stage is not over, though its steps have run. */
  check(observed: Observed): void | Promise<void>;
  advance(keys: ClusterKeys): ClusterKeys | Promise<ClusterKeys>;
}

/**
 * Runs the stages that are left, and resolves to the one after which it paused, if any. The state names a stage before
 * any host is brought to it, and the next only once every host has been. So after any interruption it can run again.
 */
export async function runStages<Kind extends Field>(
  session: Session,
  first: Observed,
  stages: Stages<Kind>,
): Promise<StageOf<Kind> | undefined> {
  const { field, subject } = stages;
  let [observed, { keys }] = [first, first.policy];
  for (let progress: ClusterKeys[Field] = keys[field]; progress; progress = keys[field]) {
    const { stage, isReached } = progress;
    await session.state.writeKeys(keys);
    session.emit({ type: "stage", message: `rotating ${subject}: ${stage}` });
    const plan = await stages.plan(observed);
    await session.run(plan.steps, plan.servers);
    await stages.check(observed);
    if (!isReached && stages.pauses.includes(stage)) {
      await session.state.writeKeys({ ...keys, [field]: { ...progress, isReached: true } });
      return stage;
    }
    keys = await stages.advance(keys);
    if (!keys[field]) break;
    observed = await observeWith(session, keys);
    refuse(stages.guard(observed));
  }
  await session.state.writeKeys(keys);
  return undefined;
}
