import { releaseIn } from "../../image/format.ts";
import { compareVersions, minorOf, plainVersion } from "../../spec/versions.ts";
import type { Check } from "./preflight-check.ts";
import { howToChoose } from "./upgrade.ts";

/**
 * A join replaces the host's own containerd. Its data is set aside, but not where that is a link or a mount, and
 * containerd promises to read only what the same or an earlier minor version wrote.
 */
export const newerRuntime: Check = function* ({ cluster, variant, facts }) {
  const [own, wanted] = [plainVersion(facts.runtime?.version ?? ""), variant && releaseIn(variant, "containerd")];
  if (!own || !wanted || compareVersions(wanted, own) >= 0) return;
  const isSameMinor = Number.parseInt(own, 10) === Number.parseInt(wanted, 10) && minorOf(own) === minorOf(wanted);
  yield {
    check: "leftovers",
    message: `its containerd ${own} would be replaced by the image's older ${wanted}`,
    hint: `uninstall it, or ${howToChoose({ cluster }, "containerd", own)}.`,
    ...(isSameMinor && { warning: true }),
  };
};
