import type { Survey } from "../cloud.ts";
import type { Found, Kind } from "../resource.ts";
import type { ResourceKind } from "../schema.ts";
import { credential } from "./credential.ts";
import { dnsRecord } from "./dns-record.ts";
import { floatingIP } from "./floating-ip.ts";
import { keyPair } from "./key-pair.ts";
import { listener } from "./listener.ts";
import { loadBalancer } from "./load-balancer.ts";
import { members } from "./members.ts";
import { monitor } from "./monitor.ts";
import { network } from "./network.ts";
import { pool } from "./pool.ts";
import { port } from "./port.ts";
import { router } from "./router.ts";
import { routerInterface } from "./router-interface.ts";
import { rules } from "./rules.ts";
import { securityGroup } from "./security-group.ts";
import { server } from "./server.ts";
import { serverGroup } from "./server-group.ts";
import { subnet } from "./subnet.ts";

export const KINDS: Record<ResourceKind, Kind<unknown, unknown>> = {
  network,
  subnet,
  router,
  "router-interface": routerInterface,
  "key-pair": keyPair,
  "security-group": securityGroup,
  rules,
  "server-group": serverGroup,
  port,
  server,
  "floating-ip": floatingIP,
  "load-balancer": loadBalancer,
  listener,
  pool,
  members,
  monitor,
  "dns-record": dnsRecord,
  credential,
};

export async function findAll(survey: Survey): Promise<Found[]> {
  return (await Promise.all(Object.values(KINDS).map((kind) => kind.find(survey)))).flat();
}
