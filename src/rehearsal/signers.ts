import type { Problem } from "../errors.ts";
import { PKI } from "../node/input.ts";

/** The flags that name a key which signs tokens or certificates, however they are written, each with its path. */
const SIGNING_FLAG =
  /(service-account-(?:signing|private)-key-file|cluster-signing-(?:[a-z-]+-)?key-file)(?:\W|\\n|value)*?(\/[\w./-]+)/g;

/** The twin gets keys of its own at these paths. */
const REPLACED = [`${PKI}/sa.key`, `${PKI}/ca.key`];

/** With a key of the user's, the twin would issue credentials that open production. `settings` are searched as text. */
export function guardSigners(settings: unknown[]): Problem[] {
  const found = [...JSON.stringify(settings).matchAll(SIGNING_FLAG)].filter(
    ([, , path = ""]) => !REPLACED.includes(path),
  );
  return [...new Map(found.map(([, flag, path]) => [flag, path]))].map(([flag, path]) => ({
    message: `a twin cannot have --${flag}: it would sign with ${path}, which production trusts`,
    hint: "only a cluster that signs with the keys in garboard's state can be rehearsed.",
  }));
}
