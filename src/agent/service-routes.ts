import { batch, type Link, linkWith, type Route, show } from "./host.ts";
import type { Reconciler } from "./reconciler.ts";

/** The routing protocol number that marks a route as ours, for the reset. */
const PROTOCOL = "77";

/** A host with no default route would refuse to send to a service address, before kube-proxy could translate it. */
export const serviceRoutes: Reconciler = {
  name: "service routes",
  runsOn: () => true,
  resync: 300,
  // IPv4 routes go without an event when their link goes down or loses its address, so the return of either counts too.
  wakesOn: new RegExp(`^Deleted (default|.* proto ${PROTOCOL} )| scope global |^\\d+: (?!veth).* state UP`),
  async reconcile({ settings }) {
    for (const { version, services, address } of settings.families) {
      const hasRoute = async (...selector: string[]): Promise<boolean> =>
        (await show<Route>("ip", `-${version}`, "route", "show", ...selector)).length > 0;
      if (!address || (await hasRoute("default")) || (await hasRoute(services, "proto", PROTOCOL))) continue;
      const { ifname } = linkWith(address, await show<Link>("ip", "address", "show"));
      await batch("ip", [`route replace ${services} dev ${ifname} src ${address} proto ${PROTOCOL}`]);
    }
  },
};
