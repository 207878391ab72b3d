import { stringify } from "smol-toml";
import { count, type Problem } from "../../errors.ts";
import { toYaml } from "../../kube/yaml.ts";
import { MASK } from "../../masking.ts";
import { formatList } from "../../os/format.ts";
import type { NodeSettings } from "../../spec/cluster.ts";
import type { ClusterFile } from "../../spec/file.ts";
import { mergeSettings, type Settings } from "../../spec/kubeadm-documents.ts";
import { masked, maskedValue } from "../../spec/masked.ts";
import { type Overrides, POD_SECTIONS, readPatch, type StaticPod } from "../../spec/overrides.ts";
import { runsApiServer, runsStaticPods } from "../../spec/roles.ts";
import type { HostRecord } from "../../state/state.ts";
import type { Cure, Loss } from "./loss.ts";
import { fromTree, nested, toTree } from "./tree.ts";

// Says what nodes would lose, with the lines that the cluster file needs to keep it.

export interface NodeLosses {
  node: Pick<HostRecord, "name" | "role" | "group" | "nodeAddress">;
  settings: NodeSettings;
  losses: Loss[];
}

function groupBy<T, Key>(items: T[], keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return groups;
}

function curesOf<Kind extends Cure["kind"]>(losses: Loss[], kind: Kind): Extract<Cure, { kind: Kind }>[] {
  return losses.flatMap(({ cure }) => (cure?.kind === kind ? [cure as Extract<Cure, { kind: Kind }>] : []));
}

function merge(a: Settings, b: Settings): Settings {
  const isMap = (value: unknown): value is Settings => value?.constructor === Object;
  const merged = Object.entries(b).map(([key, value]) => {
    const before = a[key];
    return [key, isMap(before) && isMap(value) ? merge(before, value) : value];
  });
  return { ...a, ...Object.fromEntries(merged) };
}

/** A patch replaces the one that the host has, so that one's content comes along. */
function patchText(component: keyof Overrides, patches: Settings[], { overrides }: NodeSettings): string {
  const earlier = readPatch(component, overrides?.[component]?.patch) ?? {};
  if (component === "containerd") return `${stringify(masked(mergeSettings(earlier, ...patches))).trim()}\n`;
  return toYaml(masked(fromTree(patches.reduce(merge, toTree(earlier)))));
}

function dropInFiles(losses: Loss[], { files }: NodeSettings): Settings[] {
  return [...groupBy(curesOf(losses, "drop-in"), ({ unit }) => unit)].map(([unit, cures]) => {
    const sections = [...groupBy(cures, ({ section }) => section)];
    const content = sections.flatMap(([section, all]) => [`[${section}]`, ...all.map(({ line }) => line)]);
    const pathOf = (n: number): string => `/etc/systemd/system/${unit}.service.d/${n}-adopted.conf`;
    let number = 50;
    while (files.some(({ path }) => path === pathOf(number))) number++;
    return { path: pathOf(number), mode: "0600", content: `${content.join("\n")}\n` };
  });
}

function hostLines(losses: Loss[], settings: NodeSettings): Settings {
  const flags = curesOf(losses, "flag").map(({ component, name, values }) => {
    const all = values.map((value) => maskedValue(name, value));
    return nested(["overrides", component, "flags", name], all.length === 1 ? all[0] : all);
  });
  const patches = [...groupBy(curesOf(losses, "patch"), ({ component }) => component)].map(([component, cures]) => {
    const all = cures.map(({ patch }) => patch);
    if (component === "kubelet") return { kubelet: masked(fromTree(all.reduce(merge))) };
    return nested(["overrides", component, "patch"], patchText(component, all, settings));
  });
  // A host's runtime replaces its group's, so that one's fields come along.
  const runtimes = [...groupBy(curesOf(losses, "runtime"), ({ name }) => name)].map(([name, cures]) => {
    const whole = mergeSettings(settings.runtimes?.[name], ...cures.map(({ runtime }) => runtime));
    return nested(["runtimes", name], masked(whole));
  });
  const files = dropInFiles(losses, settings);
  return mergeSettings(...flags, ...patches, ...runtimes, files.length > 0 ? { files } : {});
}

function documentLines(losses: Loss[]): Settings {
  const sections = curesOf(losses, "flag").map(({ component, name, values: [value] }) =>
    nested(POD_SECTIONS[component as StaticPod], { extraArgs: [{ name, value: maskedValue(name, value) }] }),
  );
  sections.push(...curesOf(losses, "ClusterConfiguration").map(({ settings }) => settings));
  const header = { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration" };
  return sections.length > 0 ? mergeSettings(header, ...sections) : {};
}

function block(title: string, lines: Settings): string[] {
  return Object.keys(lines).length > 0
    ? [
        `  ${title}`,
        toYaml(lines)
          .trimEnd()
          .replace(/^(?=.)/gm, "      "),
      ]
    : [];
}

function describe({ name, now, next, cure, advice }: Loss): string {
  const show = (value: unknown): string => {
    const text = typeof value === "string" && value !== "" ? value : (JSON.stringify(value) ?? "not set");
    return text.length > 120 ? `${text.slice(0, 117)}...` : text;
  };
  const way = cure ? "" : `. ${advice ? `Cure: ${advice}` : "The file cannot keep this."}`;
  return `    ${name}: is ${show(now)}, would be ${show(next)}${way}`;
}

/** Whether it would be wrong on another host. */
function namesHost(cure: Cure | undefined, { name, nodeAddress }: NodeLosses["node"]): boolean {
  const words = JSON.stringify(cure ?? "").split(/[^\w.-]+/);
  return words.includes(name) || JSON.stringify(cure ?? "").includes(nodeAddress);
}

/** One problem for all the hosts of a group that would lose the same. */
export function reportLosses({ cluster, locate }: ClusterFile, all: NodeLosses[]): Problem[] {
  const { groups } = cluster.spec;
  const controlPlanes = groups.filter(runsApiServer).flatMap(({ hosts }) => hosts).length;
  // A flag that every control plane has belongs in the ClusterConfiguration, where new control planes get it too.
  const isEverywhere = ({ cure }: Loss, { node, settings }: NodeLosses): boolean => {
    if (cure?.kind === "ClusterConfiguration") return true;
    if (cure?.kind !== "flag" || cure.component === "kubelet" || cure.values.length > 1) return false;
    if (namesHost(cure, node) || settings.overrides?.[cure.component]?.flags?.[cure.name] !== undefined) return false;
    const has = ({ losses }: NodeLosses): boolean =>
      losses.some((one) => JSON.stringify(one.cure) === JSON.stringify(cure));
    return all.filter(has).length === controlPlanes;
  };
  const alike = groupBy(
    all.filter(({ losses }) => losses.length > 0),
    ({ node, losses, settings }) => JSON.stringify([node.group, losses, settings.overrides, settings.runtimes]),
  );
  return [...alike.values()].flatMap((hosts): Problem[] => {
    const [first] = hosts;
    if (!first) return [];
    const { node, losses, settings } = first;
    const names = hosts.map((host) => host.node.name);
    const group = groups.find(({ name }) => name === node.group);
    const own = losses.filter((loss) => !isEverywhere(loss, first));
    const isGroups =
      group?.hosts.length === hosts.length &&
      (hosts.length > 1 || runsStaticPods(node)) &&
      JSON.stringify([group.overrides, group.runtimes]) === JSON.stringify([settings.overrides, settings.runtimes]) &&
      !own.some(({ cure }) => namesHost(cure, node));
    const keeping = [
      ...block("In the ClusterConfiguration document:", documentLines(losses.filter((loss) => !own.includes(loss)))),
      ...block("In spec:", mergeSettings(...curesOf(losses, "spec").map(({ spec }) => spec))),
      ...block(isGroups ? `In the group ${node.group}:` : `In the host ${names.join(", ")}:`, hostLines(own, settings)),
    ];
    const droppable = [...new Set(losses.filter(({ isVital }) => !isVital).map(({ name }) => name))];
    const drop = hosts.length > 3 ? droppable : names.flatMap((name) => droppable.map((one) => `${name} ${one}`));
    const hint = [
      keeping.length > 0 ? "to keep them, add these lines to the cluster file." : "no lines in the file can keep them.",
      ...keeping,
      ...(keeping.join().includes(MASK) ? [`  Put the host's own value in place of each ${MASK}.`] : []),
      ...block("To let one go instead, name it in spec:", drop.length > 0 ? { takeOver: { drop } } : {}),
    ];
    const what = `a take-over would change ${count(losses.length, "setting")} that the file does not account for`;
    const message = [`${formatList(names, 10)}: ${what}`, ...losses.map(describe)].join("\n");
    return [{ message, hint: hint.join("\n"), at: locate("groups", node.group) }];
  });
}
