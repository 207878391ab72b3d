import { type Found, isSecretFile, isSecretName, isSecretSetting, MASK, maskText } from "../masking.ts";
import { isRecord } from "../os/data.ts";
import { isUrl } from "./places.ts";

// The masking rule, for data: a cluster, kubeadm's documents, a chart's values or a Kubernetes object.

/** Fields of garboard's files that are secret whatever they hold. Scripts and patches may hold one in any form. */
const SECRET_FIELDS = /^(password|jumpPassword|sudoPassword|secret|https?|beforeJoin|afterJoin|patch)$/;
const VARIABLES = /^(env|extraEnvs)$/;

/** Words, versions, addresses and amounts, which logs are full of. */
const ORDINARY = /^([A-Za-z./-]*|v?[\d.:/]+[A-Za-z]{0,2})$/;

export function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}

/** A query may be a signature, whatever its parameters are called. */
function maskQuery(url: string, found?: Found): string {
  return url.replace(/(?<=\?)[^#]+/, (query) => {
    found?.(query);
    return MASK;
  });
}

/**
 * A copy that is safe to show. What hosts share with their group is masked once, and stays shared. `found` is told of
 * the secrets, so that logs can be searched for them.
 */
export function masked<T>(settings: T, found?: Found): T {
  const copies = new Map<unknown, unknown>();
  const once = <V>(value: V, mask: () => unknown): unknown => {
    if (!copies.has(value)) copies.set(value, mask());
    return copies.get(value);
  };
  const hide = (value: unknown): string => {
    if (found) for (const text of textsIn(value)) found(text);
    return MASK;
  };
  /** Anything in here may be a secret, and most of it is not. */
  const hideMixed = (value: unknown, name: string, words = textsIn(value)): string => {
    if (found) visit(value, name);
    for (const text of words) if (!ORDINARY.test(text)) found?.(text);
    return MASK;
  };

  function visit(value: unknown, name: string): unknown {
    if (typeof value === "number") return isSecretSetting(name, String(value)) ? hide(String(value)) : value;
    if (typeof value === "string") {
      if (isSecretSetting(name, value)) return hide(value);
      return once(value, () => (isUrl(value) ? maskQuery(maskText(value, found), found) : maskText(value, found)));
    }
    if (Array.isArray(value)) {
      const flagBefore = (i: number): string | undefined => /^--?[\w-]+$/.exec(String(value[i - 1]))?.[0];
      const nameOf = (i: number): string => (String(value[i]).startsWith("-") ? "" : (flagBefore(i) ?? name));
      return once(value, () => value.map((item, i) => visit(item, typeof item === "object" ? name : nameOf(i))));
    }
    if (!isRecord(value)) return value;
    return once(value, () => {
      const entries = Object.entries(value).filter(([, item]) => item !== undefined);
      return Object.fromEntries(entries.map(([key, item]) => [maskKey(key), field(value, name, key, item)]));
    });
  }

  const maskKey = (key: string): string => (/[@?]/.test(key) ? String(visit(key, "")) : key);

  function field(map: Record<string, unknown>, mapName: string, key: string, value: unknown): unknown {
    // Whoever can list objects reads their labels and taints.
    if (key === "labels" || key === "taints" || (key === "key" && ("effect" in map || "operator" in map))) return value;
    if (key === "values" && isRecord(value)) return hideMixed(value, "");
    if (map.kind === "Secret" && /^(data|stringData)$/.test(key) && isRecord(value)) {
      return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, hide(item)]));
    }
    if (key === "value" && typeof map.name === "string") {
      return VARIABLES.test(mapName) ? hideMixed(value, map.name) : visit(value, map.name);
    }
    if (typeof value !== "string") return visit(value, key);
    if (key === "content" && typeof map.path === "string") {
      const mode = Number.parseInt(String(map.mode ?? "644").slice(-3), 8);
      return isSecretFile(map.path, mode) ? hide(value) : visit(value, key);
    }
    if (!SECRET_FIELDS.test(key)) return visit(value, key);
    if (isSecretName(key)) return hide(value);
    // Logs may quote a script or a proxy's URL, so only the secrets inside it are reported to `found`.
    if (found) visit(value, "");
    return MASK;
  }

  return visit(settings, "") as T;
}

/** One flag's, variable's or field's value, as it may be shown beside its name. */
export function maskedValue<T>(name: string, value: T): T | string {
  return masked({ name, value }).value;
}
