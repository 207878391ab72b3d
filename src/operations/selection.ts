import { GarboardError } from "../errors.ts";
import { formatList } from "../os/format.ts";
import type { ClusterRecord, HostRecord } from "../state/state.ts";

/** Some of a cluster's nodes: those of these groups, and these besides. With neither, all. */
export interface Selection {
  groups?: string[] | undefined;
  nodes?: string[] | undefined;
}

export function selectHosts(record: ClusterRecord, { groups = [], nodes = [] }: Selection): HostRecord[] {
  const { hosts, cluster, enrols } = record;
  const check = (noun: string, asked: string[], known: string[], more = ""): void => {
    const unknown = asked.find((name) => !known.includes(name));
    if (unknown === undefined) return;
    throw new GarboardError("not-found", `${cluster.metadata.name} has no ${noun} ${JSON.stringify(unknown)}`, {
      hint: `it has ${formatList(known, 10) || "none yet"}.${more}`,
    });
  };
  const enrolled = enrols ? " garboard has no login on a node that joined from a bundle." : "";
  check(
    "group",
    groups,
    cluster.spec.groups.map(({ name }) => name),
  );
  check(
    "node",
    nodes,
    hosts.map(({ name }) => name),
    enrolled,
  );
  const isAll = groups.length + nodes.length === 0;
  const chosen = hosts.filter(({ name, group }) => isAll || groups.includes(group) || nodes.includes(name));
  if (chosen.length > 0) return chosen;
  throw new GarboardError("not-found", `${formatList(groups) || cluster.metadata.name} has no hosts`, {
    hint: `\`garboard apply\` adds those of the file.${enrolled}`,
  });
}
