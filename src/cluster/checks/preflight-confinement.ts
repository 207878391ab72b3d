import { releaseIn } from "../../image/format.ts";
import { packageKind } from "../../node/layers.ts";
import { confinesPods } from "../../node/selinux.ts";
import { sinceOf } from "../../spec/new-defaults.ts";
import { compareVersions } from "../../spec/versions.ts";
import type { Check } from "./preflight-check.ts";

// Whether SELinux or AppArmor will confine a joining host's pods, and let them work.

/** In each line of containerd's releases, the first whose AppArmor profile names its ABI. 2.0 has none. */
const PINS_ABI = { "1.": "1.7.31", "2.0.": "2.1.7", "2.1.": "2.1.7", "2.2.": "2.2.2" };

const selinux: Check = function* ({ cluster, status, facts }) {
  if (facts.selinux !== "enforcing") return;
  if (!facts.selinuxPolicy) {
    const cure =
      packageKind(facts) === "rpm"
        ? "run `dnf install container-selinux`."
        : "use selinux-policy-default of Debian 13.";
    yield { check: "selinux", message: "SELinux is enforcing, and its policy has no rules for containers", hint: cure };
  } else if (!confinesPods({ cluster, status, profile: facts })) {
    const hint = `set \`defaults: ${sinceOf("selinux")}\`, and read what the plan says of the other nodes.`;
    yield { check: "selinux", message: "SELinux is enforcing, and this cluster does not confine its pods", hint };
  } else if (cluster.spec.network.plugin === "none") {
    const hint =
      "a pod network's containers that write to the host must be privileged, or have the SELinux type spc_t.";
    yield { warning: true, message: "SELinux will keep ordinary pods from their hostPath volumes", hint };
  }
};

const apparmor: Check = function* ({ variant, facts }) {
  if (facts.apparmor === "no-parser") {
    const message = "its kernel has AppArmor, but without apparmor_parser no pod is confined by it";
    yield { warning: true, message, hint: "run `apt-get install apparmor`." };
  }
  if (facts.apparmor !== "ready" || compareVersions(facts.kernel, "6.17.0") < 0) return;
  const version = (variant && releaseIn(variant, "containerd")) ?? "";
  const [, fixed] = Object.entries(PINS_ABI).find(([line]) => version.startsWith(line)) ?? [];
  if (!fixed || compareVersions(version, fixed) >= 0) return;
  const message = `on its kernel ${facts.kernel}, the AppArmor profile of containerd ${version} denies pods Unix sockets`;
  yield { check: "os", message, hint: `use \`source: upstream\`, with containerd ${fixed} or later in \`versions\`.` };
};

const fapolicyd: Check = function* ({ facts }) {
  if (!facts.activeUnits.includes("fapolicyd")) return;
  const hint = "allow /usr/local/bin, /opt/garboard, /opt/cni and /run/containerd in /etc/fapolicyd/rules.d.";
  yield { warning: true, message: "fapolicyd is on, and by default runs only binaries from RPMs", hint };
};

export const CONFINEMENT = [selinux, apparmor, fapolicyd];
