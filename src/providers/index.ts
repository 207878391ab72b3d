// The registry: one line for each provider. Nothing outside providers/ and importers/ names one.

export { local } from "./local/index.ts";
export { openstack } from "./openstack/index.ts";
export { ssh } from "./ssh/index.ts";
