import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { retry } from "../../engine/retry.ts";
import { GarboardError, messageOf } from "../../errors.ts";
import { KubeClient, routeTo } from "../../kube/client.ts";
import { type Log, Loop, within } from "../../kube/loop.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { parseEndpoint } from "../../spec/addresses.ts";
import { PATH } from "../names.ts";
import { type Settings, secretValue } from "../settings.ts";
import { Copy } from "./copy.ts";
import { Election } from "./election.ts";
import { createGateway } from "./gateway.ts";
import { Leader } from "./leader.ts";
import { createProbes } from "./probes.ts";
import { type Contact, Site, timing } from "./site.ts";
import { Token, updateProfiles } from "./upkeep.ts";

export interface ControllerOptions {
  /** The id of the cluster that it runs in. */
  id: string;
  /** That cluster's API, as `host:port`. */
  server: string;
  /** The folder with its ServiceAccount's `token` and `ca.crt`. */
  account: string;
  /** Default: every address. */
  host?: string | undefined;
  ports: { api: number; probes: number };
  log: Log;
  signal: AbortSignal;
}

/** Runs until the signal aborts, and then hands over. */
export async function runController(options: ControllerOptions): Promise<void> {
  const { id, log, ports, host } = options;
  const life = within(new AbortController().signal);
  const { signal } = life;
  const { api, settings } = await connectHome(options, signal);
  const { beat } = timing(settings.leaseSeconds);
  const counts = { applied: 0, pruned: 0, failed: 0, copied: 0, dns: 0 };
  let leader: Leader | undefined;
  let own: { contact: Contact; copy: Copy } | undefined;
  const onChange = (): void => leader?.wake();

  const sites = await Promise.all(
    settings.sites.map(async (one) => {
      const surroundings = { signal, log, leaseSeconds: settings.leaseSeconds, onChange };
      if (one.id === id) return new Site(one, api, surroundings);
      const token = new Token(api, one.id);
      await retry(() => token.read(), { signal: options.signal });
      const client = new KubeClient(one.servers.map(routeTo), { ...one, token: () => token.value }, signal);
      const site = new Site(one, client, surroundings);
      new Loop({ name: `the token for ${one.id}`, signal, log, every: 2 * beat }, () =>
        site.contact ? token.renew(site, id, settings.tokenSeconds) : token.read(),
      );
      return site;
    }),
  );
  const home = sites.find((site) => site.id === id);
  if (!home) throw new GarboardError("invalid-option", `${id} is not a cluster of ${settings.name}`);
  const members = sites.filter((site) => site.settings.labels);

  const copy = (): Copy | undefined => (own && own.contact === home.contact && own.copy.name ? own.copy : undefined);
  new Loop({ name: "placements", signal, log, every: 250 }, async () => {
    const { contact } = home;
    if (contact && contact !== own?.contact) own = { contact, copy: new Copy(id, api, contact.signal, onChange) };
    if (contact && !own?.copy.name) await own?.copy.confirm();
  });
  new Loop({ name: "profiles", signal, log, every: beat }, () => updateProfiles(api, members, settings));
  const election = new Election({
    ...{ settings, home, sites, signal, log },
    copy() {
      const { name, digest } = copy() ?? {};
      return name && digest ? { name, digest } : undefined;
    },
    onTerm(term) {
      if (!own) return;
      leader = new Leader({
        term,
        settings,
        home,
        api: api.fork(term.signal),
        sites,
        members,
        copy: own.copy,
        counts,
        log,
      });
      term.signal.addEventListener("abort", () => {
        leader = undefined;
      });
    },
  });

  const wide = new Map(sites.map((site) => [site.id, site.api.fork(signal, { sockets: Infinity })]));
  const gateway = await createGateway(settings, {
    active: () => wide.get(election.active() ?? ""),
    home: wide.get(id) ?? api,
  });
  const probes = createProbes(() => ({
    ...{ sites, counts, isReady: !!copy(), epoch: election.term?.epoch },
    placements: copy()?.placements().length ?? 0,
  }));
  try {
    await Promise.all(
      [gateway.listen(ports.api, host), probes.listen(ports.probes, host)].map((one) => once(one, "listening")),
    );
    log(`controller ${id} of ${settings.name} has started, with revision ${settings.revision} of its settings`);
    if (!options.signal.aborted) await once(options.signal, "abort");
    await election.retire();
  } finally {
    life.abort();
    api.close();
    for (const server of [gateway, probes]) server.close().closeAllConnections();
  }
}

async function connectHome(
  options: ControllerOptions,
  signal: AbortSignal,
): Promise<{ api: KubeClient; settings: Settings }> {
  const { log } = options;
  const read = (name: string): Promise<string> => readFile(join(options.account, name), "utf8");
  let token = await read("token");
  // The kubelet replaces the file before the token expires.
  new Loop({ name: "its own token", signal, log, every: 60_000 }, async () => {
    token = await read("token");
  });
  const api = new KubeClient(
    [routeTo(options.server)],
    { ca: await read("ca.crt"), token: () => token, serverName: parseEndpoint(options.server)?.host },
    signal,
  );
  const onRetry = (_: number, error: unknown): void => log(`its settings: ${messageOf(error)}`);
  const text = secretValue(
    await retry(() => api.get<KubeObject>(PATH.settings), { signal: options.signal, onRetry }),
    "settings.json",
  );
  if (!text) throw new GarboardError("not-found", "its settings are missing; run `garboard apply`");
  return { api, settings: JSON.parse(text) as Settings };
}
