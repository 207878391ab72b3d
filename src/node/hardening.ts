import { mergeSettings, type Settings } from "../spec/kubeadm-documents.ts";
import { hasDefault } from "../spec/new-defaults.ts";
import type { SpecAndStatus } from "../spec/status.ts";
import { flagsAt, flagValue } from "./flags.ts";
import { CONFIG } from "./input.ts";

// The flags and kubelet settings that the CIS benchmark asks for, and that kubeadm does not set.

const POLICIES = `${CONFIG}/policies`;
export const AUDIT_POLICY_FILE = `${POLICIES}/audit.yaml`;
export const ADMISSION_FILE = `${POLICIES}/admission.yaml`;
export const AUDIT_FOLDER = "/var/log/garboard";
export const AUDIT_LOG = `${AUDIT_FOLDER}/audit.log`;

/** For TLS 1.2: forward secrecy and authenticated encryption. Those of TLS 1.3 have both, and cannot be chosen. */
export const STRONG_CIPHERS = ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305"].flatMap((cipher) =>
  ["ECDSA", "RSA"].map((key) => `TLS_ECDHE_${key}_WITH_${cipher}`),
);

export const HARDENED_KUBELET = { seccompDefault: true, tlsCipherSuites: STRONG_CIPHERS };

type Flags = Record<string, string>;

export function apiServerFlag(config: Settings | undefined, name: string): string | undefined {
  return flagValue({ flags: flagsAt(config, "apiServer", "extraArgs") }, name);
}

function auditFlags({ status }: SpecAndStatus, chosen: Settings): Flags {
  const has = (name: string): boolean => apiServerFlag(chosen, name) !== undefined;
  // A policy that was written for a webhook may record bodies that must not reach the disk.
  if (has("audit-policy-file") && has("audit-webhook-config-file") && !has("audit-log-path")) return {};
  // Rotation would delete what an adopted cluster has kept so far.
  if (apiServerFlag(status.adopted?.kubeadm.cluster, "audit-log-path")) {
    return { "audit-policy-file": AUDIT_POLICY_FILE };
  }
  return {
    "audit-policy-file": AUDIT_POLICY_FILE,
    "audit-log-path": AUDIT_LOG,
    "audit-log-maxage": "30",
    "audit-log-maxbackup": "10",
    "audit-log-maxsize": "100",
    "audit-log-compress": "true",
  };
}

function extraArgs(flags: Flags): Settings {
  return { extraArgs: Object.entries(flags).map(([name, value]) => ({ name, value })) };
}

/** A volume for each of garboard's files that a flag still names. */
function volumesFor(config: Settings): Settings[] {
  const values = flagsAt(config, "apiServer", "extraArgs").map(({ value }) => value);
  return [
    { name: "garboard-policies", path: POLICIES, readOnly: true },
    { name: "garboard-audit-log", path: AUDIT_FOLDER, readOnly: false },
  ]
    .filter(({ path }) => values.some((value) => value.startsWith(`${path}/`)))
    .map(({ name, path, readOnly }) => ({
      name,
      hostPath: path,
      mountPath: path,
      readOnly,
      pathType: "DirectoryOrCreate",
    }));
}

/** Adds to a ClusterConfiguration only what it does not set. */
export function withHardening(subject: SpecAndStatus, chosen: Settings): Settings {
  const isHardened = hasDefault(subject, "hardening");
  if (!isHardened && !subject.cluster.spec.podSecurity) return chosen;
  const admission = { "admission-control-config-file": ADMISSION_FILE };
  const hardened = {
    apiServer: extraArgs({
      ...admission,
      ...auditFlags(subject, chosen),
      profiling: "false",
      "service-account-extend-token-expiration": "false",
      "tls-cipher-suites": STRONG_CIPHERS.join(),
    }),
    controllerManager: extraArgs({ profiling: "false", "terminated-pod-gc-threshold": "1000" }),
    scheduler: extraArgs({ profiling: "false" }),
  };
  const config = mergeSettings(isHardened ? hardened : { apiServer: extraArgs(admission) }, chosen);
  const extraVolumes = volumesFor(config);
  return extraVolumes.length > 0 ? mergeSettings({ apiServer: { extraVolumes } }, config) : config;
}
