import type { Context, Found, Key, Kind } from "../resource.ts";
import { type Balancer, loadBalancer } from "./load-balancer.ts";
import { Collection, type NeutronResource } from "./neutron.ts";
import { isRouterPort, port } from "./port.ts";

export interface FloatingSpec {
  external: Key;
  /** A port or a load balancer, whose name it has. */
  holder: Key;
}

export interface FloatingIP extends NeutronResource {
  floating_ip_address: string;
  port_id: string | null;
  router_id: string | null;
}

const addresses = new Collection<FloatingIP>("floating-ip", "floatingip");

function portOf({ holder }: FloatingSpec, { resources }: Context): string | undefined {
  return holder.startsWith("port/") ? resources.id(holder) : resources.raw<Balancer>(holder)?.vip_port_id;
}

export const floatingIP: Kind<FloatingSpec, FloatingIP> = {
  async find(survey) {
    const [all, ports, balancers] = await Promise.all([
      addresses.find(survey),
      port.find(survey),
      loadBalancer.find(survey),
    ]);
    const holders = new Map<string | null, Found>([
      ...ports.map((one) => [one.id, one] as const),
      ...balancers.map((one) => [one.raw.vip_port_id, one] as const),
    ]);
    const gateways = ports.filter(({ raw }) => isRouterPort(raw));
    return all.map((one) => {
      const holder = holders.get(one.raw.port_id);
      // It depends only on the router interface of its own subnet, which its port refers to already.
      const refers = holder
        ? [holder.id, ...gateways.map(({ id }) => id).filter((id) => holder.refers.includes(id))]
        : [];
      if (one.isOurs) return { ...one, name: one.name || (holder?.name ?? one.raw.floating_ip_address), refers };
      return { ...one, name: holder?.isOurs ? holder.name : "", standsIn: holder?.isOurs };
    });
  },
  compare: (spec, raw, context) => [
    ...(raw.port_id === portOf(spec, context) ? [] : [`attach ${raw.floating_ip_address} again`]),
    ...addresses.untagged(raw, context),
  ],
  create: ({ name, spec }, work) =>
    addresses.create(
      name,
      { floating_network_id: work.resources.id(spec.external), port_id: portOf(spec, work) },
      work,
    ),
  update: ({ spec }, found, work) => addresses.update(found, { port_id: portOf(spec, work) }, work),
  remove: addresses.remove,
};
