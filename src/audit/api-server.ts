import { listAt } from "../node/flags.ts";
import { dig } from "../os/data.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { weakCiphers } from "./ciphers.ts";
import { advice, type Control, fail, itemsOf, lastValue, manual, PASS, unjudged, type Verdict } from "./control.ts";
import { atLeast, byFile, type FlagCheck, flagControl, is, lists, set, value } from "./flags.ts";

// Section 1.2.

export const apiServer = flagControl("kube-apiserver");

const [ENABLED, DISABLED] = ["enable-admission-plugins", "disable-admission-plugins"];
const anonymousFlag = is("anonymous-auth", false, true);

/** A file can turn them off, or keep them to some paths, such as those of the probes. */
const anonymous: FlagCheck = (flags, read) => {
  const inFile = dig(read("authentication-config"), "anonymous");
  if (inFile === undefined) return anonymousFlag(flags, read);
  const isOpen = dig(inFile, "enabled") && listAt(inFile, "conditions").length === 0;
  return isOpen ? fail("its authentication settings allow them on every path") : PASS;
};

function authorizer(type: string, wanted: boolean): FlagCheck {
  const judge = (types: unknown[]): Verdict =>
    types.includes(type) === wanted ? PASS : fail(`its authorizers are ${types.join(", ")}`);
  return byFile(
    "authorization-config",
    (settings) => judge(listAt(settings, "authorizers").map((one) => dig(one, "type"))),
    (flags) => judge(flags.has("authorization-mode") ? itemsOf(flags, "authorization-mode") : ["AlwaysAllow"]),
  );
}

/** The first provider of the first entry that covers Secrets is the one that writes them. */
function secretsProvider(settings: Settings): Verdict {
  const covers = (entry: unknown): boolean =>
    listAt(entry, "resources").some((name) => ["secrets", "*.", "*.*"].includes(String(name)));
  const [name = "identity"] = Object.keys(dig(listAt(settings, "resources").find(covers), "providers", 0) ?? {});
  return ["aescbc", "kms", "secretbox"].includes(name) ? PASS : fail(`Secrets are written by the provider ${name}`);
}

const ciphers: FlagCheck = (flags) => {
  const flaw = weakCiphers(itemsOf(flags, "tls-cipher-suites"), lastValue(flags, "tls-min-version"));
  return flaw ? fail(flaw) : PASS;
};

const ENCRYPTION = "encryption-provider-config";

export const API_SERVER: Control[] = [
  advice(
    apiServer("1.2.1", "The API server refuses anonymous requests", anonymous),
    "the kubelet's probes are anonymous, and RBAC allows little else. With `anonymous-auth: false`, it probes by TCP.",
  ),
  apiServer(
    "1.2.2",
    "The API server has no file of static tokens",
    value("token-auth-file", (path) => !path),
  ),
  advice(
    apiServer("1.2.3", "Services cannot claim external IPs", lists(ENABLED, "DenyServiceExternalIPs")),
    "add DenyServiceExternalIPs to enable-admission-plugins, if no Service has `externalIPs`.",
  ),
  apiServer(
    "1.2.4",
    "The API server shows kubelets a certificate",
    set("kubelet-client-certificate", "kubelet-client-key"),
  ),
  {
    ...apiServer("1.2.5", "The API server verifies kubelets' certificates", set("kubelet-certificate-authority")),
    hint: "set it to /etc/kubernetes/pki/ca.crt in apiServer.extraArgs, once every node passes 4.2.9.",
  },
  apiServer("1.2.6", "The API server does not allow every request", authorizer("AlwaysAllow", false)),
  apiServer("1.2.7", "A kubelet reads only what its own pods need", authorizer("Node", true)),
  apiServer("1.2.8", "RBAC is on", authorizer("RBAC", true)),
  advice(
    apiServer("1.2.9", "The rate of events is limited", lists(ENABLED, "EventRateLimit")),
    "the plugin EventRateLimit is alpha, and needs limits that suit the cluster.",
  ),
  apiServer("1.2.10", "The plugin AlwaysAdmit is off", lists(ENABLED, "AlwaysAdmit", false)),
  advice(
    apiServer("1.2.11", "Every pod pulls its images afresh", lists(ENABLED, "AlwaysPullImages")),
    "with AlwaysPullImages, no pod starts unless a registry has its image, those of the cluster image included.",
  ),
  apiServer("1.2.12", "The plugin ServiceAccount is on", lists(DISABLED, "ServiceAccount", false)),
  apiServer("1.2.13", "The plugin NamespaceLifecycle is on", lists(DISABLED, "NamespaceLifecycle", false)),
  apiServer("1.2.14", "A kubelet changes only its own Node and pods", lists(ENABLED, "NodeRestriction")),
  apiServer("1.2.15", "The API server serves no profiles", is("profiling", false, true)),
  apiServer("1.2.16", "The API server writes an audit log", set("audit-log-path")),
  apiServer("1.2.17", "Audit logs are kept for 30 days or more", atLeast("audit-log-maxage", 30)),
  apiServer("1.2.18", "Ten or more old audit logs are kept", atLeast("audit-log-maxbackup", 10)),
  apiServer("1.2.19", "An audit log is rotated at 100 MB or more", atLeast("audit-log-maxsize", 100)),
  unjudged(
    "1.2.20",
    "Requests have a fitting time limit",
    "what fits depends on the clients. The default is a minute.",
  ),
  apiServer("1.2.21", "A deleted account's tokens are refused", is("service-account-lookup", true, true)),
  apiServer("1.2.22", "Tokens are verified with a key of their own", set("service-account-key-file")),
  apiServer("1.2.23", "The API server shows etcd a certificate", set("etcd-certfile", "etcd-keyfile")),
  apiServer("1.2.24", "The API server has a serving certificate", set("tls-cert-file", "tls-private-key-file")),
  apiServer("1.2.25", "The API server checks client certificates", set("client-ca-file")),
  apiServer("1.2.26", "The API server verifies etcd's certificate", set("etcd-cafile")),
  manual(apiServer("1.2.27", "The API server has settings for encryption at rest", set(ENCRYPTION))),
  manual(
    apiServer(
      "1.2.28",
      "Secrets are encrypted by a strong provider",
      byFile(ENCRYPTION, secretsProvider, set(ENCRYPTION)),
    ),
  ),
  manual(apiServer("1.2.29", "The API server takes only strong ciphers", ciphers)),
  apiServer("1.2.30", "Pods' tokens expire when they say", is("service-account-extend-token-expiration", false, true)),
];
