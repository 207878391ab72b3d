import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { count, GarboardError, type Problem, refuse, toProblem } from "../../errors.ts";
import { guardDnsLogin } from "../../federation/dns-login.ts";
import { type FederationFile, parseFederation } from "../../federation/file.ts";
import { guard } from "../../federation/guards.ts";
import { buildImage, ownImage } from "../../federation/image.ts";
import { STOCK_RESOURCES } from "../../federation/names.ts";
import { observe, type Sight } from "../../federation/observe.ts";
import { type FederationPlan, planSteps, type World } from "../../federation/plan.ts";
import { gatewaysOf, publishedIn } from "../../federation/published.ts";
import { type FederationRecord, readRecord, type SiteRecord, writeRecord } from "../../federation/record.ts";
import type { DnsSettings, Settings } from "../../federation/settings.ts";
import type { Means } from "../../federation/steps.ts";
import { ImageCache } from "../../image/cache.ts";
import { createCa } from "../../pki/certificates.ts";
import type { ApplyResult } from "../../reconcile/outcome.ts";
import type { Plan } from "../../reconcile/types.ts";
import { secondsOf } from "../../spec/fields.ts";
import { type FileOptions, textOf } from "../validate.ts";
import { Reach } from "./access.ts";

export interface FederationPlanOptions extends FileOptions {
  /** Forget a leaving cluster, or an earlier DNS provider, that cannot be reached, rather than refusing. */
  skipUnreachable?: boolean | undefined;
}

export interface FederationApplyOptions extends FederationPlanOptions {
  /** Go ahead without asking. */
  yes?: boolean | undefined;
}

/** Works out what would change in a federation, and changes nothing. */
export async function planFederation(options: FederationPlanOptions): Promise<Plan> {
  options.signal?.throwIfAborted();
  const file = await parseFederation(await textOf(options), options.file);
  return Reach.open(file.federation.metadata.name, { name: "plan", logged: true }, options, async (reach) =>
    reach.session.announce((await survey(reach, file, options)).plan),
  );
}

/** Makes the federation match the file, and resolves when it works. After any interruption, call it again. */
export async function applyFederation(options: FederationApplyOptions): Promise<ApplyResult> {
  options.signal?.throwIfAborted();
  const file = await parseFederation(await textOf(options), options.file);
  const { name } = file.federation.metadata;
  return Reach.open(name, { name: "apply", changes: true, logged: true }, options, async (reach) => {
    const { session } = reach;
    const { world, plan } = await survey(reach, file, options);
    const { changes, unreachable, steps } = plan;
    const [begun, done] = recordsOf(world);
    session.announce(plan);
    if (changes.length > 0) {
      await session.confirm(`Apply these changes to ${name}?`, options.yes);
      await writeRecord(session.store, begun);
      await session.run(steps);
      for (const { cluster } of [...world.sights, ...world.leaving].slice(1))
        await publishedIn(cluster, session.folders)?.withdraw();
    }
    // A kubeconfig may have moved, which changes nothing else.
    if (JSON.stringify(done) !== JSON.stringify(world.record) || changes.length > 0)
      await writeRecord(session.store, done);
    return {
      cluster: name,
      changes,
      unreachable,
      pending: unreachable,
      faults: [],
      converged: unreachable.length === 0,
    };
  });
}

async function survey(
  reach: Reach,
  file: FederationFile,
  options: FederationPlanOptions,
): Promise<{ world: World; plan: FederationPlan }> {
  const { session } = reach;
  const { name, store, signal, folders } = session;
  const { skipUnreachable } = options;
  const [record, dns] = [await readRecord(store, name), await reach.dnsOf(file)];
  if (await session.state.record()) {
    throw new GarboardError("refused", `${name} is the name of a cluster in ${store.location}`, {
      hint: "give the federation another.",
    });
  }
  if (record?.deleting)
    throw new GarboardError("refused", `${name} is partly deleted`, {
      hint: `finish that with \`garboard delete ${name}\`.`,
    });
  const id = record?.id ?? randomUUID();
  const accesses = await Promise.all(file.sites.map((entry) => reach.access(entry)));
  const unlisted = record?.sites.filter((site) => !file.sites.some((entry) => entry.id === site.id)) ?? [];
  session.emit({ type: "stage", message: `looking at ${count(accesses.length + unlisted.length, "cluster")}` });
  const [sights, others] = await Promise.all([
    Promise.all(accesses.map((access) => observe(access, id, signal))),
    Promise.all(unlisted.map((site) => reach.recall(site, id))),
  ]);
  // A cluster that has only changed its name stays.
  const leaving = others.filter((_, i) => !sights.some(({ facts }) => facts?.uid === unlisted[i]?.uid));

  const settings = await settingsOf(file, id, record, sights, dns);
  const { controllerImage } = file.federation.spec;
  const controllers = sights.filter(({ entry }) => entry.isController).map(({ cluster }) => cluster);
  const [published, gateways] = [publishedIn(controllers[0], folders), gatewaysOf(controllers, settings.apiPort)];
  const world: World = {
    ...{ file, record, settings, sights, leaving, skipUnreachable, formerDns: [], now: Date.now() },
    image: controllerImage ? { reference: controllerImage } : ownImage(),
    isUnpublished: published !== undefined && !(await published.isCurrent(gateways, undefined)),
  };
  refuse(guard(world));
  const warnings = await checkDns(reach, world);
  let image: ReturnType<Means["image"]> | undefined;
  const plan = planSteps(world, {
    image() {
      image ??= buildImage(new ImageCache(folders.cache, signal), signal);
      return image;
    },
    eraseDns: (former) => reach.withRegistry(former, id, sights, (registry) => registry.erase()),
    publish: async () => published?.publish(gateways, undefined),
  });
  return { world, plan: { ...plan, warnings: [...plan.warnings, ...warnings] } };
}

async function settingsOf(
  { federation: { metadata, spec } }: FederationFile,
  id: string,
  record: FederationRecord | undefined,
  sights: readonly Sight[],
  dns: DnsSettings | undefined,
): Promise<Settings> {
  const settings = {
    ...{ id, name: metadata.name, revision: record?.settings.revision ?? 0 },
    sites: sights.map(({ entry: { name, id, labels }, servers, serverName, ca }) => ({
      name,
      id,
      servers,
      serverName,
      ca,
      labels,
    })),
    controllers: sights.filter(({ entry }) => entry.isController).map(({ entry }) => entry.id),
    resources: [...new Set([...STOCK_RESOURCES, ...spec.resources])],
    ...{ leaseSeconds: spec.leaseSeconds, tokenSeconds: secondsOf(spec.tokenLifetime), apiPort: spec.apiPort, dns },
    ca: record?.settings.ca ?? (await createCa(`federation ${metadata.name}`.slice(0, 64))),
  };
  if (record && isDeepStrictEqual(JSON.parse(JSON.stringify(settings)), record.settings)) return record.settings;
  return { ...settings, revision: settings.revision + 1 };
}

/** A new key or a new address of the server still leads to the same records. */
function placeOf({ name, access }: DnsSettings): string {
  return [name, Object.keys(access), "route53" in access && access.route53.zoneId].join();
}

/** Tries new settings, and notes in `world` the earlier ones whose records must go. Resolves to warnings. */
async function checkDns(reach: Reach, world: World): Promise<Problem[]> {
  const { record, settings, sights, file, skipUnreachable } = world;
  const { dns, id } = settings;
  const trouble = (one: DnsSettings): Promise<Problem | undefined> =>
    reach
      .withRegistry(one, id, sights, (registry) => registry.load())
      .then(
        () => undefined,
        (error: unknown) =>
          error instanceof GarboardError && !reach.session.signal.aborted ? toProblem(error) : Promise.reject(error),
      );
  const warnings = guardDnsLogin(dns?.access, record?.settings.dns?.access, file.locate("dns"));
  const problem =
    dns && !isDeepStrictEqual(JSON.parse(JSON.stringify(dns)), record?.settings.dns) && (await trouble(dns));
  if (problem) refuse([{ ...problem, at: file.locate("dns") }]);

  const earlier = [...(record?.formerDns ?? []), record?.settings.dns].filter((one) => one !== undefined);
  for (const former of earlier.filter((one) => !dns || placeOf(one) !== placeOf(dns))) {
    const failure = await trouble(former);
    const message = `the records below ${former.name} cannot be erased: ${failure?.message}`;
    if (!failure) world.formerDns.push(former);
    else if (skipUnreachable) warnings.push({ message });
    else refuse([{ message, hint: "mend that, or add --skip-unreachable to leave them." }]);
  }
  return warnings;
}

/** The record for while the steps run, which has all that either the old file or the new one may have touched, and for after. */
function recordsOf({
  record,
  settings,
  sights,
  leaving,
  formerDns,
  file,
}: World): [FederationRecord, FederationRecord] {
  const [kept, wanted]: [SiteRecord[], SiteRecord[]] = [[], []];
  for (const { entry, facts } of sights) {
    const before = record?.sites.find((site) => (facts ? site.uid === facts.uid : site.id === entry.id));
    const { at: _, ...site } = { ...entry, uid: facts?.uid ?? before?.uid ?? "" };
    const both = {
      ...site,
      labels: site.labels ?? before?.labels,
      isController: site.isController || !!before?.isController,
    };
    kept.push(both);
    wanted.push(facts ? site : both);
  }
  const going = record?.sites.filter(({ id }) => leaving.some(({ entry }) => entry.id === id)) ?? [];
  const common = {
    ...({
      id: settings.id,
      created: record?.created ?? new Date().toISOString(),
      settings,
    } as const),
    resources: [...new Set([...(record?.resources ?? []), ...settings.resources])],
    onLeave: file.federation.spec.onLeave,
  };
  return [
    { ...common, sites: [...kept, ...going], formerDns, isSettled: false },
    { ...common, sites: wanted, formerDns: [], isSettled: true },
  ];
}
