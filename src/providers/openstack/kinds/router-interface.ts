import { unless } from "../cloud.ts";
import type { Key, Kind } from "../resource.ts";
import { isRouterPort, ports } from "./port.ts";
import { subnet } from "./subnet.ts";

export interface InterfaceSpec {
  router: Key;
  subnet: Key;
}

interface Interface {
  routerId: string;
  subnetId: string;
}

/** It cannot be tagged, and is ours if its subnet is. It has its subnet's name. */
export const routerInterface: Kind<InterfaceSpec, Interface> = {
  async find(survey) {
    const [all, subnets] = await Promise.all([ports.list(survey), subnet.find(survey)]);
    return all.filter(isRouterPort).flatMap(({ id, device_id: routerId, fixed_ips: addresses }) =>
      subnets
        .filter((one) => addresses.some(({ subnet_id }) => subnet_id === one.id))
        .map(({ id: subnetId, name, isOurs }) => ({
          kind: "router-interface",
          id,
          name,
          isOurs,
          refers: [routerId, subnetId],
          raw: { routerId, subnetId },
        })),
    );
  },
  conflict: (spec, raw, { resources }) =>
    raw.routerId === resources.id(spec.router) ? undefined : "the subnet is on another router",
  async create({ spec }, { cloud, resources }) {
    const raw = { routerId: resources.id(spec.router) ?? "", subnetId: resources.id(spec.subnet) ?? "" };
    const path = `/routers/${raw.routerId}/add_router_interface`;
    try {
      return {
        id: (await cloud.send<{ port_id: string }>("network", "PUT", path, { subnet_id: raw.subnetId })).port_id,
        raw,
      };
    } catch (error) {
      // This PUT is refused the second time, and is sent a second time when its reply is lost.
      const made = (await routerInterface.find(cloud.survey())).find((one) => one.raw.subnetId === raw.subnetId);
      if (made) return made;
      throw error;
    }
  },
  async remove({ raw }, { cloud }) {
    const path = `/routers/${raw.routerId}/remove_router_interface`;
    await unless(cloud.send("network", "PUT", path, { subnet_id: raw.subnetId }), 404);
  },
};
