import { masked } from "../spec/masked.ts";
import { Secrets } from "../spec/secrets.ts";

export { textsIn } from "../spec/masked.ts";

/** The texts that `masked` hides. */
export function hiddenIn(settings: unknown): string[] {
  const found = new Set<string>();
  masked(settings, (secret) => found.add(secret));
  return [...found];
}

/** Masks each line of the `secrets`, and whatever else the masking rule finds. */
export function redactor(texts: string[]): (text: string) => string {
  const secrets = new Secrets();
  for (const text of texts) secrets.suspect(text);
  return (text) => secrets.redact(text);
}
