import type { Problem } from "../../errors.ts";
import { formatList } from "../../os/format.ts";
import type { Cluster } from "../../spec/cluster.ts";
import type { Enrolled } from "../observe/enrolled.ts";

/** One problem for each group. `why` follows the nodes' names, and `then` ends the hint. */
export function needBundles({ metadata }: Cluster, nodes: Enrolled[], why: string, then = ""): Problem[] {
  return [...new Set(nodes.map(({ group }) => group))].map((group) => {
    const names = nodes.filter((node) => node.group === group).map(({ name }) => name);
    return {
      message: `a new bundle is needed on ${formatList(names, 50)}: ${why}`,
      hint: `make it with \`garboard bundle ${metadata.name} --group ${group} --out FILE\`, and run it there${then}.`,
    };
  });
}
