import { buffer } from "node:stream/consumers";
import { createGzip } from "node:zlib";
import type { Facts } from "../host/facts.ts";
import { packTar } from "../os/tar.ts";
import { masked } from "../spec/masked.ts";
import { pack } from "../spec/packed.ts";
import type { Evidence, Finding } from "./evidence.ts";

// An allow-list: only the fields named here are included. File contents and digests, pod specs and annotations are not.

function safeFacts({ installation, ...machine }: Facts): unknown {
  if (!installation) return machine;
  const { clusterId, node, role, markers, layers, containers, versions, members, drift } = installation;
  const files = installation.files.map(({ path, digest, installed }) => ({ path, isIntact: digest === installed }));
  const edited = installation.edits.map(({ path }) => path);
  return { ...machine, clusterId, node, role, markers, layers, containers, versions, members, drift, files, edited };
}

/** A .tar.gz with one folder. `logs` are garboard's own, by name. */
export async function packArchive(
  { record, hosts, certificates, api }: Evidence,
  findings: Finding[],
  logs: Record<string, string>,
  redact: (text: string) => string,
): Promise<Buffer> {
  const files = new Map<string, string>();
  const add = (name: string, value: unknown): void => {
    const json = JSON.stringify(value, (_, one: unknown) => (typeof one === "string" ? redact(one) : one), 2);
    if (value !== undefined) files.set(`${name}.json`, `${json}\n`);
  };
  add("findings", findings);
  const owned = record.hosts.map((host) => ({ ...host, asFound: host.asFound && "yes" }));
  add("state", masked({ ...record, cluster: pack(record.cluster), hosts: owned }));
  add("certificates", certificates);
  add(
    "api/nodes",
    api?.nodes.map(({ metadata: { name, labels }, spec, status }) => ({ name, labels, spec, status })),
  );
  add(
    "api/pods",
    api?.pods.map(({ metadata: { name }, spec: { nodeName }, status }) => ({ name, nodeName, status })),
  );
  add(
    "api/warnings",
    api?.events.map(({ lastTimestamp, reason, message, count, involvedObject: { kind, name } }) => ({
      ...{ lastTimestamp, kind, name },
      ...{ reason, message, count },
    })),
  );
  for (const { host, facts, sections } of hosts) {
    add(`hosts/${host.name}/facts`, facts && safeFacts(facts));
    for (const [section, text] of Object.entries(sections))
      files.set(`hosts/${host.name}/${section}.txt`, redact(text));
  }
  for (const [name, text] of Object.entries(logs)) files.set(`logs/${name}`, redact(text));
  const folder = `${record.cluster.metadata.name}-support`;
  const tar = await packTar([...files].map(([name, content]) => ({ name: `${folder}/${name}`, content })));
  return buffer(tar.compose(createGzip()));
}
