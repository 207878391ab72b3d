import { dig } from "../os/data.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { flagValue, listAt } from "./flags.ts";
import { file, lines, type NodeFile, type NodeInput } from "./input.ts";
import { chosenKubeletSettings, kubeletFlags } from "./kubeadm.ts";

// The kubelet delays a shutdown through logind, and meanwhile stops its pods: ordinary ones first, then critical ones.
// Where it cannot reach logind over D-Bus, it logs that and runs on.

/** Ordinary pods get the difference, which is a pod's usual 30 seconds. */
const PERIODS = { shutdownGracePeriod: "45s", shutdownGracePeriodCriticalPods: "15s" };

/** Its name sorts after that of unattended-upgrades, which allows 30 seconds and outranks the kubelet's own drop-in. */
export const LOGIND_DROP_IN = "/etc/systemd/logind.conf.d/zz-garboard.conf";

const UNIT_DROP_IN = lines(
  "[Unit]",
  // The kubelet tries for its lock only once.
  "After=dbus.service systemd-logind.service",
  "",
  "[Service]",
  // A running logind reads its settings again only on this signal.
  "ExecStartPre=-/bin/sh -c 'systemctl kill --kill-who=main --signal=HUP systemd-logind.service'",
);

const SECONDS: Record<string, number> = { h: 3600, m: 60, s: 1, ms: 0.001 };

function secondsIn(duration: unknown): number {
  const parts = [...String(duration).matchAll(/([\d.]+)(ms|[hms])/g)];
  return Math.ceil(parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (SECONDS[unit] ?? 0), 0));
}

/** `dropIns` are the texts of the user's files that the kubelet reads. */
export function gracefulShutdown(input: NodeInput, dropIns: string[]): { settings: Settings; files: NodeFile[] } {
  const chosen = chosenKubeletSettings(input);
  const gates = flagValue({ flags: kubeletFlags(input) }, "feature-gates") ?? "";
  const isOff = dig(chosen, "featureGates", "GracefulNodeShutdown") === false;
  const mentions = /shutdownGracePeriod|GracefulNodeShutdown\b\W*false/;
  if (isOff || [gates, ...dropIns].some((text) => mentions.test(text))) return { settings: {}, files: [] };

  // The kubelet refuses periods by priority beside the other two, and a critical period that is longer than the whole.
  const byPriority = listAt(chosen, "shutdownGracePeriodByPodPriority");
  const critical = chosen.shutdownGracePeriodCriticalPods;
  const settings: Settings =
    byPriority.length > 0 || "shutdownGracePeriod" in chosen
      ? {}
      : critical === undefined
        ? PERIODS
        : { shutdownGracePeriod: `${secondsIn(critical) + 30}s` };
  const total = byPriority.reduce(
    (sum: number, period) => sum + Number(dig(period, "shutdownGracePeriodSeconds") ?? 0),
    secondsIn(settings.shutdownGracePeriod ?? chosen.shutdownGracePeriod),
  );
  const files = [
    file(LOGIND_DROP_IN, lines("[Login]", `InhibitDelayMaxSec=${total}`), 0o644, "kubelet"),
    file("/etc/systemd/system/kubelet.service.d/06-garboard-shutdown.conf", UNIT_DROP_IN, 0o600, "kubelet"),
  ];
  return { settings, files: total > 0 ? files : [] };
}
