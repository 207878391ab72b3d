import { type Control, fail, isTrue, itemsOf, manual, PASS } from "./control.ts";
import { byFile, type FlagCheck, flagControl, is, set, shown, value } from "./flags.ts";

// Sections 1.3 and 1.4: the controller manager and the scheduler.

const manager = flagControl("kube-controller-manager");
const scheduler = flagControl("kube-scheduler");

const noProfiles = is("profiling", false, true);

/** Without the flag, both listen at every address. */
const onLoopback = value("bind-address", (address) => /^(127\.|::1$)/.test(address ?? ""));

const signsForKubelets: FlagCheck = (flags) => {
  const gate = itemsOf(flags, "feature-gates").findLast((one) => one.startsWith("RotateKubeletServerCertificate="));
  return isTrue(gate?.split("=")[1] ?? true) ? PASS : fail(shown(flags, "feature-gates"));
};

export const CONTROLLERS: Control[] = [
  manual(
    manager(
      "1.3.1",
      "Finished pods are cleaned away",
      value("terminated-pod-gc-threshold", (most) => Number(most) > 0),
    ),
  ),
  manager("1.3.2", "The controller manager serves no profiles", noProfiles),
  manager("1.3.3", "Each controller has an account of its own", is("use-service-account-credentials", true, false)),
  manager("1.3.4", "The controller manager has the key that signs tokens", set("service-account-private-key-file")),
  manager("1.3.5", "Pods are given the cluster's CA", set("root-ca-file")),
  manager("1.3.6", "Kubelets can have their serving certificates renewed", signsForKubelets),
  manager("1.3.7", "The controller manager listens on loopback alone", onLoopback),
  scheduler(
    "1.4.1",
    "The scheduler serves no profiles",
    // With a file, it ignores the flag.
    byFile(
      "config",
      ({ enableProfiling }) => (enableProfiling === false ? PASS : fail("its --config lacks `enableProfiling: false`")),
      noProfiles,
    ),
  ),
  scheduler("1.4.2", "The scheduler listens on loopback alone", onLoopback),
];
