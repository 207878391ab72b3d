import type { KubeClient } from "../kube/client.ts";
import type { Grant } from "../state/grants.ts";
import {
  type Binding,
  bindingsOf,
  deleteBinding,
  describeBinding,
  endGrants,
  grantIn,
  keyOf,
  listBindings,
  usersIn,
} from "./bindings.ts";
import { isActive } from "./request.ts";

function termsOf(binding: Binding): string {
  return JSON.stringify([describeBinding(binding), binding.roleRef.name, binding.subjects?.map(({ name }) => name)]);
}

/** Makes a restored cluster's grants the `wanted` ones, apart from namespaces that the backup lacks. */
export async function restoreGrants(api: KubeClient, wanted: Grant[]): Promise<void> {
  const [keys, bindings] = [new Set(wanted.map(keyOf)), wanted.flatMap(bindingsOf)];
  const terms = new Set(bindings.map(termsOf));
  const found = await listBindings(api);
  const unwanted = new Set(found.filter((binding) => grantIn(binding) && !terms.has(termsOf(binding))));
  for (const binding of unwanted) await deleteBinding(api, binding);

  // People may have written bindings for themselves, and the backup has those too.
  const rest = found.filter((binding) => !unwanted.has(binding));
  const strangers = usersIn(rest).filter((user) => !keys.has(keyOf(user)));
  await endGrants(api, rest, strangers);

  for (const binding of bindings) {
    const { namespace } = binding.metadata;
    if (namespace === undefined || (await isActive(api, namespace))) await api.apply(binding);
  }
}
