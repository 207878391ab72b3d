import { posix } from "node:path";
import { ADDED } from "../../image/format.ts";
import { HOOKS } from "../../node/config.ts";
import { packageKind } from "../../node/layers.ts";
import { runtimePrograms } from "../../node/runtimes.ts";
import { modeOf } from "../../spec/fields.ts";
import { compareVersions } from "../../spec/versions.ts";
import { hasMarker } from "../observe/world.ts";
import type { Check } from "./preflight-check.ts";

// What a host needs for its runtimes and for kube-proxy's mode. Both can change after it has joined.

/** containerd starts without a runtime's program, and fails only the pods that ask for it. */
const runtimes: Check = function* ({ variant, node, facts }) {
  const { settings } = node;
  const hasScriptToRun = HOOKS.some((hook) => settings.scripts[hook] && !hasMarker(facts, `done/${hook}`));
  const getsPackages = variant?.layers.some(
    ({ name, digest }) =>
      name.startsWith(`${ADDED.packages}${packageKind(facts)}-`) &&
      (facts.installation?.layers[name] !== digest || hasMarker(facts, "dirty/packages")),
  );
  for (const [program, name] of runtimePrograms(settings)) {
    const isIt = (path: string): boolean =>
      path === program || (/^(\/usr(\/local)?)?\/s?bin$/.test(posix.dirname(path)) && posix.basename(path) === program);
    const listed = settings.files.find(({ path }) => isIt(path));
    if (listed && (modeOf(listed.mode) & 0o100) === 0) {
      yield { message: `its runtime ${name} could not run ${listed.path}`, hint: 'give that file `mode: "0755"`.' };
    }
    const isInImage = Object.values(variant?.hostFiles ?? {})
      .flat()
      .some(isIt);
    if (listed || isInImage || hasScriptToRun || getsPackages || !facts.missingRuntimes?.includes(program)) continue;
    const hint = "install it there, or bring it with `files`, the image or a script.";
    yield { check: "runtimes", message: `it has no program ${program} for the runtime ${name}`, hint };
  }
};

/** kube-proxy refuses older kernels, whose hosts have an nft that its rules would crash. */
const nftables: Check = function* ({ cluster, image, facts }) {
  const mode = cluster.kubeadm.kubeProxy?.mode ?? image.variants[0]?.kubeadm.kubeProxy?.mode;
  if (mode !== "nftables" || compareVersions(facts.kernel, "5.13") >= 0) return;
  const message = `its kernel is ${facts.kernel}, and kube-proxy's nftables mode needs 5.13`;
  yield { message, hint: "give it a newer kernel, or write `mode: iptables`." };
};

export const NODE_SETTINGS: Check[] = [runtimes, nftables];
