import type { Change } from "../../engine/change.ts";
import type { MachineStep } from "../../machines/plan.ts";
import { KINDS } from "./kinds/index.ts";
import type { Outcome } from "./match.ts";
import { type Context, type Found, type Key, keyOf, type Wanted, type Work } from "./resource.ts";
import { PER_SERVER } from "./schema.ts";

// The steps that create, repair and delete resources of any kind, and the lines of the plan that stand for them.

interface Planned<By> {
  changes: Change[];
  steps: Map<By, MachineStep>;
}

const CLOUD_DEADLINE = 20 * 60_000;

function stepId(key: Key): string {
  return `openstack/${key}`;
}

function removalId({ kind, id }: Pick<Found, "kind" | "id">): string {
  return `openstack/delete/${kind}/${id}`;
}

function noun({ kind, name }: Pick<Found, "kind" | "name">, server: string | undefined): string {
  const words = kind.replace("-", " ").replace(/\b(ip|dns)\b/, (word) => word.toUpperCase());
  return server ? `its ${words}` : `the ${words} ${name}`;
}

function describeMissing(wanted: Wanted, context: Context): string[] {
  const { kind, spec, server } = wanted;
  const { empty, compare, detail } = KINDS[kind];
  if (empty && compare) return compare(spec, empty, context);
  return [`make ${server ? noun(wanted, server) : "it"}${detail?.(spec) ?? ""}`];
}

/** A request whose reply was lost may have been carried out, so every attempt but the first looks before it makes. */
function creation(wanted: Wanted): (work: Work) => Promise<void> {
  const { kind, name, spec } = wanted;
  let isRepeat = false;
  return async (work) => {
    const made =
      isRepeat && (await KINDS[kind].find(work.cloud.survey())).find((one) => one.isOurs && one.name === name);
    isRepeat = true;
    const found = made || { kind, name, isOurs: true, refers: [], ...(await KINDS[kind].create(wanted, work)) };
    work.resources.set(keyOf(wanted), found);
    if (made && KINDS[kind].compare?.(spec, made.raw, work).length) await KINDS[kind].update?.(wanted, made, work);
  };
}

/** The steps are keyed by the resource that each writes. */
export function planWrites({ missing, drifted }: Outcome, context: Context): Planned<Key> {
  const planned = new Set([...missing, ...drifted.map(({ wanted }) => wanted)].map(keyOf));
  const step = (wanted: Wanted, verb: string, run: (work: Work) => Promise<void> | undefined): MachineStep => ({
    id: stepId(keyOf(wanted)),
    title: `${verb} ${noun(wanted, wanted.server)}`,
    host: wanted.server,
    needs: [...new Set([...wanted.needs, ...(wanted.uses ?? [])])].filter((key) => planned.has(key)).map(stepId),
    deadline: CLOUD_DEADLINE,
    run: async (_, control) => run({ ...context, control }),
  });
  const subject = (wanted: Wanted): string => wanted.server ?? keyOf(wanted);
  const isNew = new Set(missing.filter(({ kind }) => kind === "server").map(({ name }) => name));
  return {
    changes: [
      ...missing.map((wanted): Change => {
        const { server } = wanted;
        const reasons = describeMissing(wanted, context);
        return { action: server && !isNew.has(server) ? "change" : "add", subject: subject(wanted), reasons };
      }),
      ...drifted.map(({ wanted, reasons }): Change => {
        const about = wanted.server && wanted.kind !== "server" ? `${noun(wanted, wanted.server)}: ` : "";
        const action = isNew.has(wanted.server ?? "") ? "add" : "change";
        return { action, subject: subject(wanted), reasons: reasons.map((reason) => about + reason) };
      }),
    ],
    steps: new Map([
      ...missing.map((wanted) => [keyOf(wanted), step(wanted, "make", creation(wanted))] as const),
      ...drifted.map(({ wanted, found }) => {
        const update = step(wanted, "repair", (work) => KINDS[wanted.kind].update?.(wanted, found, work));
        return [keyOf(wanted), update] as const;
      }),
    ]),
  };
}

/** Each step waits for the deletion of what refers to its resource. The steps, and `reasons` for servers, are by id. */
export function planRemovals(doomed: Found[], context: Context, reasons = new Map<string, string>()): Planned<string> {
  const holders = new Map<string, string[]>(doomed.map(({ id }) => [id, []]));
  for (const one of doomed) for (const id of new Set(one.refers)) holders.get(id)?.push(removalId(one));
  // A port goes only with its server or after it, and stands under the same name in both plans.
  const servers = new Set(doomed.filter(({ kind }) => kind === "server" || kind === "port").map(({ name }) => name));
  const serverOf = ({ kind, name }: Found): string | undefined =>
    PER_SERVER.includes(kind) && servers.has(name) ? name : undefined;
  const inOrder = doomed.toSorted((a, b) => Number(b.kind === "server") - Number(a.kind === "server"));
  const step = (one: Found): MachineStep => ({
    id: removalId(one),
    title: `delete ${noun(one, serverOf(one))}`,
    host: serverOf(one),
    needs: holders.get(one.id) ?? [],
    deadline: CLOUD_DEADLINE,
    run: async (_, control) => KINDS[one.kind].remove?.(one, { ...context, control }),
  });
  return {
    changes: inOrder.map((one) => {
      const [server, why] = [serverOf(one), reasons.get(one.id)];
      const reason =
        one.kind === "server"
          ? `delete its server and disk${why ? `: ${why}` : ""}`
          : `delete ${server ? noun(one, server) : "it"}`;
      return { action: "remove", subject: server ?? keyOf(one), reasons: [reason] };
    }),
    steps: new Map(inOrder.map((one) => [one.id, step(one)])),
  };
}
