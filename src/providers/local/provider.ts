import { join } from "node:path";
import type { Change } from "../../engine/change.ts";
import { after } from "../../engine/step.ts";
import { GarboardError } from "../../errors.ts";
import type { MachinePlan, MachineStep, Member } from "../../machines/plan.ts";
import { attempt } from "../../os/process.ts";
import { dashed, nthAddress, overlap, tidyRange } from "../../spec/addresses.ts";
import type { Cluster } from "../../spec/cluster.ts";
import { balancerMode, poolOf } from "../../spec/load-balancer.ts";
import { isInPool, rangesIn } from "../../spec/pool.ts";
import { describeRole, runsApiServer } from "../../spec/roles.ts";
import type { OpenContext, Provider, ProviderRequest, Teardown } from "../provider.ts";
import { DEFAULT_BASE, ensureBase } from "./base.ts";
import { LocalMachine } from "./machine.ts";
import { type LocalNetwork, networkOf } from "./network.ts";
import { closeOutbound, hasOutbound, openOutbound } from "./outbound.ts";
import { PublishedApi } from "./published-api.ts";
import type { LocalSettings } from "./schema.ts";
import { ServiceLink } from "./service-link.ts";
import { SharedNetwork } from "./shared.ts";
import { saveVolumes, volumesToSave } from "./volumes.ts";

function localStep(
  name: "network" | "base" | "api" | "outbound" | "shared" | "routes" | "old-routes" | "destroy",
  title: string,
  run: MachineStep["run"],
): MachineStep {
  return { id: `local/${name}`, title, needs: [], run };
}

export class LocalProvider implements Provider {
  private readonly cluster: Cluster;
  private readonly settings: LocalSettings;
  private readonly cache: string;
  private readonly savedVolumes: string;
  private readonly network: LocalNetwork;
  private readonly api: PublishedApi;
  private readonly link: ServiceLink;
  private toolsChecked: Promise<unknown> | undefined;

  constructor({ cluster, clusterId, settings, folders }: OpenContext<LocalSettings>) {
    if (process.platform !== "linux" || process.getuid?.() !== 0) {
      throw new GarboardError("refused", "provider local needs root on Linux", { hint: "run this with sudo." });
    }
    this.cluster = cluster;
    this.settings = settings;
    this.cache = folders.cache;
    this.savedVolumes = join(folders.volumes, cluster.metadata.name);
    this.network = networkOf(clusterId, folders, settings.subnet);
    this.api = new PublishedApi(this.network);
    this.link = new ServiceLink(this.network);
  }

  async plan({ record }: ProviderRequest): Promise<MachinePlan> {
    this.toolsChecked ??= this.checkTools();
    await this.toolsChecked;
    const mode = balancerMode({ cluster: this.cluster, status: record.status });
    const { members, changes, starts, dispose } = await this.planMachines(mode === "nodes");
    const pool = poolOf(this.cluster)?.flatMap(rangesIn);
    const services = await this.link.plan(mode && (pool ?? members.map(({ host }) => tidyRange(host.address))));
    const routing = services.add
      ? [localStep("routes", "route this machine to LoadBalancer Services", services.add)]
      : [];
    // Last, so that a change which the cluster's guards refuse cuts off no Service.
    const pruning = services.prune
      ? [localStep("old-routes", "remove this machine's unused routes to Services", services.prune)]
      : [];
    const others = await this.planLinks(members, starts);
    const links = [...others, ...routing];
    const reasons = [...links, ...pruning].map(({ title }) => title);
    if (reasons.length > 0) changes.push({ action: "change", subject: "cluster", reasons });

    const network = localStep("network", "make the network", () => this.network.create());
    const base = localStep("base", "prepare the machines' system", async (_, { signal, waiting }) => {
      await ensureBase(this.cache, DEFAULT_BASE, signal, (phase) => waiting(`apt (${phase})`));
    });
    const steps = [
      ...starts.map((step) => after(step, network, base, ...routing)),
      ...(starts.length > 0 ? [{ ...base, deadline: 30 * 60_000 }] : []),
      ...links.map((step) => after(step, network)),
    ];
    const provision = steps.length > 0 ? [network, ...steps] : [];
    const reachable = starts.length + others.length > 0 ? "after-provisioning" : "now";
    const { warnings } = services;
    return { members, changes, warnings, provision, dispose: [...dispose, ...pruning], progress: "settled", reachable };
  }

  /** `attempt` throws if a tool is missing, which is better learnt before anything is made. */
  private async checkTools(): Promise<void> {
    const forOutbound = this.settings.outbound ? ["slirp4netns", "iptables"] : [];
    for (const tool of ["runc", "nsenter", "mmdebstrap", ...forOutbound]) await attempt([tool, "--version"]);
  }

  /** With `areRouted`, this machine gets a route to each, so their addresses must differ from other clusters'. */
  private async planMachines(
    areRouted: boolean,
  ): Promise<Pick<MachinePlan, "members" | "changes" | "dispose"> & { starts: MachineStep[] }> {
    const { network } = this;
    const existing = new Map<string, number | undefined>();
    for (const name of await network.machineNames()) existing.set(name, await new LocalMachine(network, name).number());
    const pool = poolOf(this.cluster) ?? [];
    const ofOthers = areRouted ? (await this.link.routes()).others.filter(ServiceLink.isOfCluster) : [];
    const isSpare = (address: string): boolean =>
      !isInPool(pool, address) && !ofOthers.some(({ to }) => overlap(to, address));
    const free = network.freeNumbers(new Set(existing.values()), isSpare);
    // A cluster that is made at the same moment may have planned the same addresses.
    const settle = async (number: number): Promise<number> =>
      !areRouted || (await this.link.claim(nthAddress(network.subnet, number))) ? number : settle(free.next().value);
    const members: Member[] = [];
    const changes: Change[] = [];
    const starts: MachineStep[] = [];

    for (const { name: group, role, size = 0, hosts: _, ...settings } of this.cluster.spec.groups) {
      for (let n = 1; n <= size; n++) {
        const name = `${dashed(group)}-${n}`;
        const machine = new LocalMachine(network, name);
        const isNew = existing.get(name) === undefined;
        const number = existing.get(name) ?? free.next().value;
        const address = nthAddress(network.subnet, number);
        const target = { address, ssh: network.ssh, namespace: network.namespace };
        members.push({ group, role, target, host: { ...settings, address, nodeAddress: address, name } });
        existing.delete(name);
        if (!isNew && (await machine.isRunning())) continue;
        const reason = isNew ? `make a machine at ${address}, and add it as ${describeRole({ role })}` : "power on";
        changes.push({ action: isNew ? "add" : "change", subject: name, reasons: [reason] });
        starts.push(this.start(machine, isNew ? () => settle(number) : undefined));
      }
    }
    const dispose = [...existing.keys()].map((name): MachineStep => {
      changes.push({ action: "remove", subject: name, reasons: ["destroy the machine and its disk"] });
      const run = (): Promise<void> => new LocalMachine(network, name).destroy();
      return { id: `${name}/destroy`, title: "destroy the machine", host: name, needs: [], run };
    });
    return { members, changes, starts, dispose };
  }

  private start(machine: LocalMachine, newNumber: (() => Promise<number>) | undefined): MachineStep {
    const run = async (): Promise<void> => {
      if (newNumber) await machine.create(await newNumber(), await ensureBase(this.cache, DEFAULT_BASE));
      await machine.powerOn();
    };
    return { id: `${machine.name}/power-on`, title: "start the machine", host: machine.name, needs: [], run };
  }

  /** The network's links to this machine, to the outside and to other clusters. */
  private async planLinks(members: Member[], starts: MachineStep[]): Promise<MachineStep[]> {
    const { network, api, settings } = this;
    const { spec, metadata } = this.cluster;
    const inner = [spec.network.pods, spec.network.services];
    const controlPlanes = members.filter(runsApiServer).map(({ host }) => host);
    // A new machine gets another address than the planned one if a second cluster has taken that meanwhile.
    const servers = (): Promise<{ host: string; port: number }[]> =>
      Promise.all(
        controlPlanes.map(async ({ name = "", address }) => {
          const number = await new LocalMachine(network, name).number();
          return { host: number === undefined ? address : nthAddress(network.subnet, number), port: spec.api.port };
        }),
      );
    const steps: MachineStep[] = [];
    if (!(await api.isCurrent(await servers(), settings.apiPort))) {
      const publish = async (): Promise<void> => api.publish(await servers(), settings.apiPort);
      steps.push(after(localStep("api", "publish the API on 127.0.0.1", publish), ...starts));
    }
    if (settings.outbound !== (await hasOutbound(network))) {
      steps.push(
        settings.outbound
          ? localStep("outbound", "open a route out", (_, control) => openOutbound(network, inner, control))
          : localStep("outbound", "close the route out", () => closeOutbound(network)),
      );
    }
    const shared = new SharedNetwork(network, metadata.name, settings.network);
    if (!(await shared.isCurrent(inner))) {
      const title = settings.network ? `join the network ${settings.network}` : "leave the shared network";
      steps.push(localStep("shared", title, () => shared.connect()));
    }
    return steps;
  }

  async destroy({ deleteVolumes = false }): Promise<Teardown> {
    const machines = (await this.network.machineNames()).map((name) => new LocalMachine(this.network, name));
    const toSave = async (machine: LocalMachine) => (deleteVolumes ? [] : volumesToSave(machine, this.savedVolumes));
    const destroy = async (machine: LocalMachine): Promise<void> => {
      await machine.powerOff();
      await saveVolumes(await toSave(machine));
      await machine.destroy();
    };
    const run = async (): Promise<void> => {
      await Promise.all(machines.map(destroy));
      // The kernel would remove it with the namespace, but some time later.
      await this.link.close();
      await this.network.destroy();
    };
    const saved = (await Promise.all(machines.map(toSave))).flat().map(({ node, path }) => ({ node, path }));
    return { steps: [localStep("destroy", "destroy the machines and their network", run)], saved };
  }

  /** A local machine has no firmware: when its init has ended, it is off. */
  async powerOn(name: string): Promise<void> {
    const machine = new LocalMachine(this.network, name);
    if (!(await machine.isRunning())) await machine.powerOn();
  }

  async endpoint(): Promise<string> {
    const port = await this.api.port();
    if (port !== undefined) return `127.0.0.1:${port}`;
    throw new GarboardError("not-found", "the cluster's API is not published yet", { hint: "run apply again." });
  }
}
