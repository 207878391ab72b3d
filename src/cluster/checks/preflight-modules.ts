import type { Facts } from "../../host/facts.ts";
import { dig } from "../../os/data.ts";
import { hasJoined } from "../observe/world.ts";
import type { Check, Subject } from "./preflight-check.ts";

// Whether a host's kernel has the modules that this cluster needs. assets/steps/facts-system.sh looks for each.

const EVERY_NODE = ["overlay", "br_netfilter", "nf_conntrack"];
/** What iptables stands on. A kernel needs one of the two. */
const BACKENDS = { nft: ["nf_tables", "nft_compat", "nft_chain_nat"], legacy: ["ip_tables", "iptable_nat"] };
const IPTABLES = [...BACKENDS.nft, "ipt_REJECT", "xt_MASQUERADE"];
const BUILT_IN_NETWORK = ["bridge", "veth", "vxlan", ...IPTABLES];
/** For the agent's own tables, whichever backend iptables has. */
const NFTABLES = ["nf_tables", "nft_chain_nat", "nft_ct", "nft_fib", "nft_nat"];
const PROXY_RULES = [...IPTABLES, "xt_addrtype", "xt_comment", "xt_conntrack", "xt_mark", "xt_nat"];
const KUBE_PROXY: Record<string, string[]> = {
  iptables: [...PROXY_RULES, "xt_statistic"],
  nftables: ["nf_tables", "nft_chain_nat", "nft_ct", "nft_fib", "nft_masq", "nft_nat", "nft_numgen", "nft_reject"],
  ipvs: [...PROXY_RULES, "ip_vs", "ip_set", "xt_set", "dummy"],
};

export const modules: Check = function* (subject) {
  const { facts, node } = subject;
  const missing = missingModules(subject);
  // A node that has lost its modules, as by a kernel update, must not hold up the repair of others. One that works is
  // refused a mode of kube-proxy that would break it.
  const isBroken = missing.some((name) => [...EVERY_NODE, ...BUILT_IN_NETWORK, ...NFTABLES].includes(name));
  const level = hasJoined(node) && isBroken ? ({ warning: true } as const) : {};

  const banned = missing.filter((name) => facts.bannedModules?.[name]);
  for (const name of banned) {
    const message = `${facts.bannedModules?.[name]} bans the kernel module ${name}`;
    yield { check: "modules", message, hint: `take the line "install ${name}" out.`, ...level };
  }
  const absent = missing.filter((name) => !banned.includes(name));
  if (absent.length === 0) return;
  if (!facts.container) {
    yield { check: "modules", message: `its kernel lacks ${absent.join(", ")}`, hint: cure(facts), ...level };
    return;
  }
  // A container cannot see what could be loaded. The kernel loads all but br_netfilter when they are first used.
  yield {
    check: "modules",
    message: `its kernel has not loaded ${absent.join(", ")}`,
    hint: `run \`modprobe -a ${absent.join(" ")}\` on the machine around it.`,
    ...(absent.includes("br_netfilter") ? level : { warning: true }),
  };
};

function missingModules(subject: Subject): string[] {
  const { cluster, facts } = subject;
  const isMissing = (name: string): boolean => facts.missingFeatures.includes(name);
  const forIptables = (names: string[]): string[] =>
    BACKENDS.legacy.some(isMissing) ? names : names.filter((name) => !BACKENDS.nft.includes(name));
  const mode = proxyMode(subject);
  const forProxy = KUBE_PROXY[mode ?? ""] ?? [];
  const needed = [
    ...EVERY_NODE,
    ...(cluster.spec.network.plugin === "vxlan" ? [...forIptables(BUILT_IN_NETWORK), ...NFTABLES] : []),
    ...(mode === "nftables" ? forProxy : forIptables(forProxy)),
  ];
  return [...new Set(needed)].filter(isMissing);
}

/** Undefined if the cluster has no kube-proxy. */
function proxyMode({ cluster, variant }: Subject): string | undefined {
  const inImage = variant?.kubeadm;
  const setting = (...path: string[]): unknown => dig(cluster.kubeadm, ...path) ?? dig(inImage, ...path);
  return setting("cluster", "proxy", "disabled") ? undefined : String(setting("kubeProxy", "mode") || "iptables");
}

function cure(facts: Facts): string {
  if (facts.os.id === "ubuntu" && facts.kernel.endsWith("-kvm")) {
    return "this cut-down kernel has no more modules. Install linux-image-virtual, and boot that.";
  }
  const command = installCommand(facts);
  const install = command ? `run \`${command}\`` : `install the modules of its kernel, ${facts.kernel}`;
  return facts.hasNoModuleIndex
    ? `/lib/modules has nothing for the running kernel. Reboot into one that is installed, or ${install}.`
    : `${install}.`;
}

/** The package is named with the running kernel's version, or the newest kernel's modules would be installed. */
function installCommand({ os, kernel, hasNoModuleIndex }: Facts): string | undefined {
  const isLike = (...families: string[]): boolean => [os.id, ...os.like].some((id) => families.includes(id));
  if (isLike("ubuntu")) {
    // From 25.10, one package has them all.
    const isSplit = !hasNoModuleIndex && !(Number.parseFloat(os.version) >= 25.1);
    return isSplit ? `apt install linux-modules-extra-${kernel}` : `apt install --reinstall linux-modules-${kernel}`;
  }
  if (isLike("debian")) return `apt install --reinstall linux-image-${kernel}`;
  if (!isLike("rhel", "fedora", "centos")) return undefined;
  // Such as 5.14.0-503.el9.aarch64+64k, or Oracle's 5.15.0-300.el9uek.x86_64.
  const [version, flavour = kernel.includes("uek") ? "uek" : undefined] = kernel.split("+");
  return `dnf install kernel${flavour ? `-${flavour}` : ""}-modules-extra-${version}`;
}
