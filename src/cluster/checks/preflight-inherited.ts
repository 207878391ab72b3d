import { basename } from "node:path";
import { nthAddress, overlap, parseRange, range } from "../../spec/addresses.ts";
import { familiesOf, rangesOf } from "../../spec/cluster.ts";
import { rangeClash } from "../../spec/network-rules.ts";
import type { Check, Subject } from "./preflight-check.ts";
import { newerRuntime } from "./preflight-runtime.ts";

// Checks of what a host brings with it: what a node could not live with, and what the cluster would take from it.

const OWN_CNI_CONFIG = "00-garboard.conflist";

/** Whether the cluster file or the image puts that file on the host. */
function isWanted({ node, image }: Subject, path: string): boolean {
  const inImage = image.variants.flatMap(({ hostFiles }) => Object.values(hostFiles ?? {}).flat());
  return node.settings.files.some((file) => file.path === path) || inImage.includes(path);
}

const overrides: Check = function* (subject) {
  for (const { unit, path } of subject.facts.inherited?.overrides ?? []) {
    if (isWanted(subject, path)) continue;
    const message = `${path} changes the command line of ${unit === "kubelet" ? "the kubelet" : unit}`;
    yield { check: "leftovers", message, hint: "remove it, or if it is wanted, list it in the host's `files`." };
  }
};

/** containerd uses the first by name, and any of them until the watcher has written its own. */
const cniConfigs: Check = function* (subject) {
  if (subject.cluster.spec.network.plugin !== "vxlan") return;
  for (const path of subject.facts.inherited?.cniConfigs ?? []) {
    const name = basename(path);
    if (name === OWN_CNI_CONFIG) continue;
    if (name < OWN_CNI_CONFIG) {
      const message = `${path} would be used in place of the built-in pod network`;
      yield { message, hint: "remove it, or set network.plugin to none." };
    } else if (!isWanted(subject, path)) {
      const message = `${path} is another pod network's, and the host's first pods may be attached to that`;
      yield { warning: true, message, hint: "remove it, unless another program needs it." };
    }
  }
};

const closedChains: Check = function* ({ cluster, facts }) {
  if (cluster.spec.network.plugin !== "vxlan") return;
  for (const { family, table, chain, rule } of facts.inherited?.closedChains ?? []) {
    const families = (pods: string): string[] => ["inet", range(pods).bits === 32 ? "ip" : "ip6"];
    const cut = rangesOf(cluster, "pods").filter((pods) => families(pods).includes(family));
    if (cut.length === 0) continue;
    yield {
      message: `its nftables chain ${family} ${table} ${chain} has "${rule}", and would forward no pod's traffic`,
      hint: `have that chain accept traffic from and to ${cut.join(" and ")}.`,
    };
  }
};

const routes: Check = function* ({ cluster, facts, isRunning }) {
  if (facts.installation) return;
  // Another pod network may have routed its ranges to the host already.
  const level = isRunning || cluster.spec.network.plugin === "none" ? ({ warning: true } as const) : {};
  for (const { to, device } of facts.inherited?.routes ?? []) {
    // An address of its own in the range is reported as that. A route for just the service range leads to Services.
    const isOwn = facts.addresses.some(
      ({ address }) => overlap(to, address) && rangeClash(familiesOf(cluster), address),
    );
    if (isOwn || rangesOf(cluster, "services").includes(to)) continue;
    const isInside = (own: string): boolean => overlap(own, to) && (parseRange(to)?.prefix ?? 0) >= range(own).prefix;
    const clash = rangeClash(familiesOf(cluster), to);
    if (clash && [...rangesOf(cluster, "pods"), ...rangesOf(cluster, "services")].some(isInside)) {
      yield { check: "routes", message: `its route on ${device} to ${clash.message}`, hint: clash.hint, ...level };
    }
  }
  // A host may have been set to ask the cluster's own DNS.
  const isClusters = (server: string): boolean => server === nthAddress(cluster.spec.network.services, 10);
  for (const server of new Set([...facts.nameservers, ...facts.upstreamNameservers])) {
    const clash = !isClusters(server) && rangeClash(familiesOf(cluster), server);
    if (clash) yield { check: "routes", message: `its name server ${clash.message}`, hint: clash.hint, ...level };
  }
};

export const INHERITED: Check[] = [overrides, cniConfigs, closedChains, routes, newerRuntime];
