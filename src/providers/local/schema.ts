import { z } from "zod";
import * as field from "../../spec/fields.ts";

export const DEFAULT_SUBNET = "172.29.0.0/16";

/** The first machine's place in the subnet. */
export const FIRST_MACHINE = 11;

export const localSettings = z.strictObject({
  subnet: field.cidr.default(DEFAULT_SUBNET).describe("The machines' private IPv4 network."),
  outbound: field.flag.default(false).describe("Lets the machines reach what this machine can reach."),
  network: field.nodeName.optional().describe("Clusters that name the same one reach each other's machines."),
  apiPort: field.port.optional().describe("The API's port on 127.0.0.1. Default: a free one, which is then kept."),
});

export type LocalSettings = z.output<typeof localSettings>;
