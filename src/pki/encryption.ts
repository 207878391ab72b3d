/** The keys in an EncryptionConfiguration, of any provider and for any resource. */
export function secretsIn(configuration: unknown): string[] {
  const fields = Object.entries(typeof configuration === "object" && configuration !== null ? configuration : {});
  return fields.flatMap(([key, value]) => (key === "secret" ? [String(value)] : secretsIn(value)));
}
