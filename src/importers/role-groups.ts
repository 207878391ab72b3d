import { itemsOf } from "../spec/fields.ts";
import type { Draft, HostDraft } from "./draft.ts";
import type { Field } from "./field.ts";
import { limitHosts } from "./groups.ts";

// KubeKey and kbcli list their hosts once, and then name them under each role.

const GROUPS = [
  { name: "control", role: "control-plane", isControl: true, isWorker: false },
  { name: "control-and-work", role: "control-plane", isControl: true, isWorker: true },
  { name: "workers", role: "worker", isControl: false, isWorker: true },
] as const;

/** Makes the groups. `more` reads what else the tool says of a host that becomes a node. */
export function readRoleGroups(
  draft: Draft,
  list: Field,
  roles: Field,
  more: (host: Field) => Partial<HostDraft>,
): void {
  const hosts = byName(list);
  const members = (role: string): string[] => membersOf(draft, roles.get(role), hosts);
  const controlPlanes = new Set([...members("master"), ...members("control-plane")]);
  const [workers, etcd] = [new Set(members("worker")), new Set(members("etcd"))];
  for (const [, role] of roles.entries()) role.drop("garboard's roles are control-plane and worker");

  if (etcd.size > 0 && (etcd.size !== controlPlanes.size || [...etcd].some((name) => !controlPlanes.has(name)))) {
    const why = "garboard runs etcd on every control plane, and nowhere else";
    draft.notes.push(roles.get("etcd").problem(`is not carried over: ${why}`, "for your own etcd, set etcd.external."));
  }
  for (const [name, host] of hosts) {
    if (controlPlanes.has(name) || workers.has(name)) continue;
    host.drop(etcd.has(name) ? `${name} runs only etcd` : `${name} is neither a control plane nor a worker`);
  }

  const hasDedicatedControl = [...controlPlanes].some((name) => !workers.has(name));
  for (const { name, role, isControl, isWorker } of GROUPS) {
    const own = [...hosts].filter(([one]) => controlPlanes.has(one) === isControl && workers.has(one) === isWorker);
    const [first] = own;
    if (!first) continue;
    draft.groups.push({
      field: roles,
      name: first[1].get("name").as(isControl && !hasDedicatedControl ? "control" : name),
      role,
      isAlsoWorker: isControl && isWorker,
      hosts: own.map(([, host]) => ({ ...readHost(host), ...more(host) })),
    });
  }
  if (controlPlanes.size === 0)
    draft.problems.push(roles.problem("names no control plane", "list a host under `master`."));
  const message = "the label node-role.kubernetes.io/worker, which the other tool gives workers, is not carried over";
  if (workers.size > 0) draft.note(roles.get("worker"), message, "if pods select it, add it to the group's `labels`.");
}

function byName(list: Field): Map<string, Field> {
  const items = list.items();
  limitHosts(items.length, list);
  const hosts = new Map<string, Field>();
  for (const host of items) {
    const name = host.get("name");
    const first = hosts.get(name.need());
    if (first) throw name.error(`is also the name of the host on line ${first.at.line}`, "give each host its own.");
    hosts.set(name.need(), host);
  }
  return hosts;
}

function readHost(host: Field): HostDraft {
  const [address, internal] = [host.get("address"), host.get("internalAddress")];
  const [first, second, third] = itemsOf(internal.peek());
  if (third !== undefined) throw internal.error("has more than two addresses", "keep one of each IP family.");
  const reached = address.text() ?? internal.as(first ?? address.need());
  return {
    address: reached,
    name: host.get("name").text(),
    nodeAddress: first === undefined ? undefined : internal.as(first),
    secondAddress: second === undefined ? undefined : internal.as(second),
  };
}

function membersOf(draft: Draft, role: Field, hosts: Map<string, Field>): string[] {
  const members: string[] = [];
  for (const item of role.items()) {
    const names = expand(item, members.length);
    const [unknown, ...others] = names.filter((name) => !hosts.has(name));
    if (unknown !== undefined) {
      const who = others.length > 0 ? `${unknown} and ${others.length} more, which are` : `${unknown}, which is`;
      draft.problems.push(item.problem(`names ${who} not among the hosts`, "list each host, or take it out here."));
    }
    members.push(...names);
  }
  role.use();
  return members;
}

/** `node[2:4]` is node2, node3 and node4. As in KubeKey, the numbers lose leading zeros. */
function expand(item: Field, earlier: number): string[] {
  const text = item.need();
  const [, prefix, from, to] = /^([^[]*)\[(\d+):(\d+)\]$/.exec(text) ?? [];
  if (prefix === undefined && !text.includes("[")) {
    limitHosts(earlier + 1, item);
    return [text];
  }
  const length = Number(to) - Number(from) + 1;
  if (!(length > 0)) throw item.error("is not a range", "write a name, then the first and last number: node[2:10].");
  limitHosts(earlier + length, item);
  return Array.from({ length }, (_, i) => `${prefix}${Number(from) + i}`);
}
