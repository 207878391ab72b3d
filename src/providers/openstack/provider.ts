import { GarboardError, refuse } from "../../errors.ts";
import type { SshPool } from "../../host/ssh.ts";
import { OpenStack } from "../../openstack/client.ts";
import { findLogin, type Login } from "../../openstack/login.ts";
import { MachineKeys } from "../../pki/machines.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { OpenStackSettings } from "../../spec/openstack.ts";
import type { MachinePlan, Provider, Situation, Teardown } from "../provider.ts";
import { cloudAddons } from "./addons.ts";
import { Cloud } from "./cloud.ts";
import { CREDENTIAL_PURPOSE } from "./kinds/credential.ts";
import { addressAt } from "./kinds/dns-record.ts";
import type { Server } from "./kinds/server.ts";
import { wantsCredential } from "./model.ts";
import { balancerName, Mark, nameOf } from "./names.ts";
import { type Context, keyOf, Resources } from "./resource.ts";
import { planPass } from "./round.ts";
import { type Study, study } from "./study.ts";
import { planTeardown } from "./teardown.ts";

interface OpenStackStatus {
  project: { id: string; region?: string | undefined };
  /** The add-ons' application credential, which only the user who made it can see. */
  credential?: { id: string; userId: string } | undefined;
}

function statusIn({ record }: Situation): OpenStackStatus | undefined {
  return record.status.provider as OpenStackStatus | undefined;
}

interface Entry {
  login: Login;
  api: OpenStack;
}

/** Servers of an OpenStack project, and all that they need. */
export class OpenStackProvider implements Provider {
  readonly learnsAsItGoes = true;
  private readonly cluster: Cluster;
  private readonly settings: OpenStackSettings;
  private readonly pool: SshPool;
  private readonly failed = new Map<string, Server>();
  private entry: Entry | undefined;

  constructor(cluster: Cluster, settings: OpenStackSettings, pool: SshPool) {
    this.cluster = cluster;
    this.settings = settings;
    this.pool = pool;
  }

  async plan(situation: Situation): Promise<MachinePlan> {
    const { cluster, pool, failed } = this;
    const { context, project } = await this.enter(situation);
    const earlier = statusIn(situation)?.credential;
    const isOthers = wantsCredential(this.settings) && earlier !== undefined && earlier.userId !== context.cloud.userId;
    const lifecycle = { ...this.settings.lifecycle, ...(isOthers && { credential: "ignored" as const }) };
    const settings = { ...this.settings, lifecycle };
    const result = await study({ cluster, settings, context, situation, failed });
    refuse(result.problems);

    const id = wantsCredential(settings)
      ? context.resources.id(`credential/${nameOf(cluster.metadata.name)}`)
      : undefined;
    const credential = isOthers ? earlier : id === undefined ? undefined : { id, userId: context.cloud.userId };
    const status = { apiNames: this.apiNames(context), provider: { project, credential } };
    const addons = await this.addons(result, credential?.id);
    return { ...planPass(result, situation, { pool, failed }), status, addons, warnings: result.warnings };
  }

  async destroy(situation: Situation): Promise<Teardown> {
    const { context } = await this.enter(situation);
    const teardown = await planTeardown(this.settings, context);
    const { credential } = statusIn(situation) ?? {};
    if (!credential || credential.userId === context.cloud.userId) return teardown;
    const message = `the add-ons' application credential ${credential.id} belongs to another user, and stays`;
    return { ...teardown, warnings: [{ message, hint: `have user ${credential.userId} delete it.` }] };
  }

  async close(): Promise<void> {
    await this.entry?.api.close();
  }

  /** Until the credential and the subnet exist, these are only shown, never applied. */
  private async addons({ context, wanted }: Study, credentialId = ""): Promise<MachinePlan["addons"]> {
    const { addons, loadBalancer, subnets } = this.settings;
    const { credential: given, ...chosen } = addons;
    if (!chosen.cloudController && !chosen.cinderCSI) return undefined;
    const { secrets } = this.pool.options;
    const secret = (await secrets.reveal(given?.secret)) ?? secrets.add(context.keys.password(CREDENTIAL_PURPOSE));
    const { login, api } = await this.connect();
    const clusterName = this.cluster.metadata.name;
    const external = wanted.find(({ spec }) => (spec as { isExternal?: true }).isExternal);
    const access = {
      authUrl: (await api.whoami()).authUrl,
      region: login.region,
      interface: login.interface,
      ca: login.ca,
      insecure: login.insecure,
      credential: { id: given?.id ?? credentialId, secret },
      subnetId:
        context.resources.id(`subnet/${nameOf(loadBalancer?.subnet ?? subnets[0]?.name ?? "", clusterName)}`) ?? "",
      externalNetworkId: external && context.resources.id(keyOf(external)),
      loadBalancerProvider: loadBalancer?.provider,
    };
    return (kubernetes) => ({ openstack: cloudAddons({ ...access, ...chosen, clusterName, kubernetes }) });
  }

  private async connect(): Promise<Entry> {
    if (!this.entry) {
      const login = await findLogin(this.settings);
      this.entry = { login, api: new OpenStack(login) };
    }
    return this.entry;
  }

  private apiNames(context: Context): string[] {
    const { enabled, floatingIP, dnsName } = this.settings.loadBalancer ?? {};
    const name = balancerName(this.cluster.metadata.name);
    const names = [
      floatingIP && addressAt(`floating-ip/${name}`, context),
      addressAt(`load-balancer/${name}`, context),
      dnsName,
    ];
    return enabled ? names.filter((one) => typeof one === "string") : [];
  }

  /** In another project the cluster would look lost, and be made again or forgotten. */
  private async enter(situation: Situation): Promise<{ context: Context; project: OpenStackStatus["project"] }> {
    const { record, keys, locate } = situation;
    const { api } = await this.connect();
    const who = await api.whoami();
    const project = { id: who.projectId, region: who.region };
    const was = statusIn(situation)?.project ?? project;
    if (was.id !== project.id || (was.region ?? project.region) !== (project.region ?? was.region)) {
      const place = ({ id, region }: OpenStackStatus["project"]): string =>
        `project ${id}${region ? ` in ${region}` : ""}`;
      const message = `${this.cluster.metadata.name} is in ${place(was)}, and this login is for ${place(project)}`;
      const hint = "set `openstack.cloud`, or OS_CLOUD, to the login that it was made with.";
      throw new GarboardError("refused", `${message}; nothing was changed`, { hint, at: locate("openstack") });
    }
    const cloud = new Cloud(api, new Mark(record.id, this.cluster.metadata.name), who, this.pool.options.signal);
    const catalog = { flavor: new Map(), image: new Map() };
    return {
      project: was,
      context: { cloud, resources: new Resources(), keys: new MachineKeys(keys.machines ?? ""), catalog },
    };
  }
}
