import { nested } from "../cluster/take-over/tree.ts";
import { isWithin } from "../node/static-pods.ts";
import { mergeSettings, type Settings } from "../spec/kubeadm-documents.ts";
import { isTrue, itemsOf, lastValue, processesOf } from "./control.ts";
import { type HostAudit, readSettings } from "./host.ts";

/** What a kubelet has for these fields, if its file does not set them. */
const DEFAULTS = {
  authentication: { anonymous: { enabled: false } },
  authorization: { mode: "Webhook" },
  makeIPTablesUtilChains: true,
};

/** The flags that win over a field which a control reads. */
const FLAGS: Record<string, [field: string, read: (value: string) => unknown]> = {
  "anonymous-auth": ["authentication.anonymous.enabled", isTrue],
  "authorization-mode": ["authorization.mode", String],
  "client-ca-file": ["authentication.x509.clientCAFile", String],
  "read-only-port": ["readOnlyPort", Number],
  "streaming-connection-idle-timeout": ["streamingConnectionIdleTimeout", String],
  "make-iptables-util-chains": ["makeIPTablesUtilChains", isTrue],
  "tls-cert-file": ["tlsCertFile", String],
  "tls-min-version": ["tlsMinVersion", String],
  "tls-cipher-suites": ["tlsCipherSuites", (value) => value.split(",")],
  "rotate-certificates": ["rotateCertificates", isTrue],
  "rotate-server-certificates": ["serverTLSBootstrap", isTrue],
  "pod-max-pids": ["podPidsLimit", Number],
  "seccomp-default": ["seccompDefault", isTrue],
};

/** The settings that the kubelet would have if it started again with the same flags. */
export function settingsOnDisk(host: HostAudit | undefined): Settings | undefined {
  const [kubelet] = processesOf(host, "kubelet");
  const main = readSettings(kubelet?.texts.get(lastValue(kubelet.flags, "config") ?? ""));
  if (!kubelet || !main) return undefined;
  const { flags, texts } = kubelet;
  const folder = lastValue(flags, "config-dir");
  const dropIns = [...texts].filter(([path]) => folder && isWithin(path, folder)).map(([, text]) => readSettings(text));
  const fromFlags = Object.entries(FLAGS).map(([flag, [field, read]]) => {
    const value = lastValue(flags, flag);
    return value === undefined ? undefined : nested(field.split("."), read(value));
  });
  const gates = itemsOf(flags, "feature-gates").map((gate) => gate.split("="));
  const featureGates = Object.fromEntries(gates.map(([name, value]) => [name, isTrue(value)]));
  // In a file, zero stands for the default.
  const written = { ...mergeSettings(main, ...dropIns), streamingConnectionIdleTimeout: undefined };
  return mergeSettings(DEFAULTS, written, ...fromFlags, { featureGates });
}
