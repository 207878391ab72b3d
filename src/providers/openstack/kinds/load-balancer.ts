import { GarboardError } from "../../../errors.ts";
import { unless } from "../cloud.ts";
import { differs, type Key, type Kind } from "../resource.ts";
import { listOctavia, settle } from "./octavia.ts";
import { waysOut } from "./port.ts";

export interface BalancerSpec {
  subnet: Key;
  provider?: string | undefined;
  flavor?: string | undefined;
}

export interface Balancer {
  id: string;
  name: string;
  description: string;
  tags?: string[];
  provisioning_status: string;
  provider: string;
  flavor_id: string | null;
  vip_address: string;
  vip_port_id: string;
  vip_subnet_id: string;
}

export const loadBalancer: Kind<BalancerSpec, Balancer> = {
  async find(survey) {
    const [all, wayOut] = await Promise.all([listOctavia<Balancer>(survey, "loadbalancers"), waysOut(survey)]);
    return all
      .filter((raw) => raw.provisioning_status !== "DELETED")
      .map((raw) => {
        const own = survey.owner.nameIn(raw);
        const refers = [raw.vip_subnet_id, ...wayOut(raw.vip_subnet_id)];
        return { kind: "load-balancer", id: raw.id, name: own ?? raw.name, isOurs: own !== undefined, refers, raw };
      });
  },
  conflict(spec, raw, { resources }) {
    if (/ERROR|DELETE/.test(raw.provisioning_status)) return `it is ${raw.provisioning_status}`;
    if (raw.vip_subnet_id !== resources.id(spec.subnet)) return "it is on another subnet";
    // Octavia is an older name of the amphora provider.
    const has = spec.provider === "octavia" && raw.provider === "amphora" ? spec.provider : raw.provider;
    return [
      ...differs("provider", has, spec.provider ?? has),
      ...differs("flavor", raw.flavor_id, spec.flavor ?? raw.flavor_id),
    ][0];
  },
  async create({ name, spec }, { cloud, resources }) {
    const identity = { name, description: cloud.owner.description(name), tags: [cloud.owner.tag] };
    const fields = {
      ...identity,
      vip_subnet_id: resources.id(spec.subnet),
      provider: spec.provider,
      flavor_id: spec.flavor,
    };
    const raw = await cloud.write<Balancer>("load-balancer", "POST", "/loadbalancers", "loadbalancer", fields);
    return { id: raw.id, raw };
  },
  async remove({ id }, work) {
    const isGone = (status: string | undefined): boolean => status === undefined || status === "DELETED";
    if (isGone(await settle(id, work))) return;
    // After a lost reply the request is sent again, and meets the deletion that it began.
    await unless(work.cloud.remove("load-balancer", `/loadbalancers/${id}`, { cascade: "true" }), 409);
    const status = await settle(id, work);
    if (isGone(status)) return;
    throw new GarboardError("api", `the load balancer is still there, and ${status}`, {
      hint: "ask the cloud's operator.",
      transient: true,
    });
  },
};
