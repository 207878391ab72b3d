import { existsSync } from "node:fs";
import { GarboardError } from "../errors.ts";
import { OFFLOAD_LINK } from "../node/system.ts";
import { type Link, run, show } from "./host.ts";
import type { Reconciler } from "./reconciler.ts";

const DEVICE = "garboard0";

/** Does what the .link file asks, for a udev older than systemd 245, as in RHEL 8. Hosts with no ethtool have a newer one. */
export const offload: Reconciler = {
  name: "checksum offload",
  runsOn: ({ hasOverlay }) => hasOverlay && existsSync(OFFLOAD_LINK),
  resync: 300,
  wakesOn: new RegExp(`^\\d+: ${DEVICE}: `),
  async reconcile() {
    if (!(await show<Link>("ip", "link", "show")).some(({ ifname }) => ifname === DEVICE)) return;
    await run(["ethtool", "-K", DEVICE, "tx-checksum-ip-generic", "off"]).catch((error: unknown) => {
      if (!(error instanceof GarboardError && error.code === "missing-tool")) throw error;
    });
  },
};
