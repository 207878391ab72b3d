/** A copy of a cluster's settings for the state. A chart's values may hold passwords, and are only ever read from the file. */
export function withoutValues<T extends { spec: { addons?: { values?: unknown }[] | undefined } }>(cluster: T): T {
  const addons = cluster.spec.addons?.map((entry) => (entry.values ? { ...entry, values: {} } : entry));
  return addons ? { ...cluster, spec: { ...cluster.spec, addons } } : cluster;
}
