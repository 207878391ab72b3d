import { listAt } from "../node/flags.ts";
import { dig } from "../os/data.ts";
import { parseEndpoint } from "../spec/addresses.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { isSelfMade } from "./certificates.ts";
import { weakCiphers } from "./ciphers.ts";
import {
  advice,
  type Control,
  eachProcess,
  fail,
  lastValue,
  manual,
  type NodeControl,
  notApplicable,
  onHost,
  PASS,
  processesOf,
  unjudged,
  unknown,
} from "./control.ts";
import { readSettings } from "./host.ts";
import { settingsOnDisk } from "./kubelet-settings.ts";

// Sections 4.2 and 4.3: the kubelet and kube-proxy.

const HINT = "correct it in the KubeletConfiguration or the node's `kubelet`. `garboard apply` undoes an edit by hand.";
const OWN_CERTIFICATE = "/var/lib/kubelet/pki/kubelet.crt";

/** Both the running kubelet and its files must pass, since a restart would bring those into force. */
function setting(id: string, title: string, flaw: (settings: Settings) => string | false): NodeControl {
  const judge: NodeControl["judge"] = ({ host, kubelet, unseen }) => {
    const onDisk = settingsOnDisk(host);
    const running = kubelet ?? (host?.isKubeletStale ? undefined : onDisk);
    const [now, next] = [running && flaw(running), onDisk && flaw(onDisk)];
    if (now) return fail(now);
    if (next) return fail(`in its settings on disk, ${next}`);
    return running ? PASS : unknown(unseen ?? "the kubelet does not tell its settings");
  };
  return { id, title, on: "nodes", hint: HINT, judge };
}

function field(id: string, title: string, path: string, isRight: (value: unknown) => boolean): NodeControl {
  return setting(id, title, (settings) => {
    const value = dig(settings, ...path.split("."));
    return !isRight(value) && `${path} is ${value === undefined || value === "" ? "not set" : value}`;
  });
}

const servingCertificate = onHost((host, { kubelet }) =>
  eachProcess(host, "kubelet", ({ texts }) => {
    const { serverTLSBootstrap, tlsCertFile } = kubelet ?? settingsOnDisk(host) ?? {};
    if (serverTLSBootstrap || (tlsCertFile && tlsCertFile !== OWN_CERTIFICATE)) return PASS;
    const made = isSelfMade(texts.get(OWN_CERTIFICATE));
    if (made === undefined) return unknown(`${OWN_CERTIFICATE} cannot be read`);
    return made ? fail("it serves a certificate that it signed itself") : PASS;
  }),
);

const ownName = onHost((host) =>
  eachProcess(host, "kubelet", ({ flags }) => {
    const name = lastValue(flags, "hostname-override") ?? host.hostname;
    return name.toLowerCase() === host.hostname.toLowerCase() ? PASS : fail(`it calls ${host.hostname} ${name}`);
  }),
);

const proxyMetrics: NodeControl["judge"] = (node, { objects }) => {
  if (objects?.hasKubeProxy === false && processesOf(node.host, "kube-proxy").length === 0) {
    return notApplicable("the cluster has no kube-proxy");
  }
  return onHost((host) =>
    eachProcess(host, "kube-proxy", ({ flags, texts }) => {
      // With a file, kube-proxy ignores the flag.
      const path = lastValue(flags, "config");
      const settings = readSettings(texts.get(path ?? ""));
      if (path && !settings) return unknown(`${path} cannot be read`);
      const bound = String((path ? settings?.metricsBindAddress : lastValue(flags, "metrics-bind-address")) || "::1");
      const isLocal = /^(127\.|::1$|localhost$)/.test(parseEndpoint(bound)?.host ?? bound);
      return isLocal ? PASS : fail(`it serves them at ${bound}`);
    }),
  )(node);
};

export const KUBELET: Control[] = [
  field("4.2.1", "The kubelet refuses anonymous requests", "authentication.anonymous.enabled", (on) => !on),
  field("4.2.2", "The kubelet authorizes requests", "authorization.mode", (mode) => mode !== "AlwaysAllow"),
  field("4.2.3", "The kubelet checks client certificates", "authentication.x509.clientCAFile", Boolean),
  manual(field("4.2.4", "The kubelet has no read-only port", "readOnlyPort", (port) => !port)),
  manual(
    field(
      "4.2.5",
      "The kubelet ends idle streams",
      "streamingConnectionIdleTimeout",
      (time) => !/^0\w?$/.test(`${time}`),
    ),
  ),
  field("4.2.6", "The kubelet keeps its iptables chains", "makeIPTablesUtilChains", (on) => on !== false),
  advice(
    { id: "4.2.7", title: "The kubelet gives its host no other name", on: "nodes", judge: ownName },
    "give the host its Node's name.",
  ),
  unjudged("4.2.8", "The kubelet reports enough events", "how many are enough depends on the cluster."),
  manual({
    id: "4.2.9",
    title: "The kubelet serves a certificate that can be verified",
    on: "nodes",
    hint: "`garboard apply --take-over` issues one to an adopted node.",
    judge: servingCertificate,
  }),
  field("4.2.10", "The kubelet renews its client certificate", "rotateCertificates", Boolean),
  manual(
    field(
      "4.2.11",
      "The kubelet can renew its serving certificate",
      "featureGates.RotateKubeletServerCertificate",
      (on) => on !== false,
    ),
  ),
  manual(
    setting("4.2.12", "The kubelet takes only strong ciphers", (settings) =>
      weakCiphers(listAt(settings, "tlsCipherSuites").map(String), settings.tlsMinVersion),
    ),
  ),
  manual(field("4.2.13", "A pod's processes are limited in number", "podPidsLimit", (most) => Number(most) > 0)),
  manual(field("4.2.14", "Pods get the runtime's seccomp profile by default", "seccompDefault", Boolean)),
  {
    id: "4.3.1",
    title: "kube-proxy serves its metrics on loopback alone",
    on: "nodes",
    hint: "take metricsBindAddress out of the KubeProxyConfiguration, and out of the ConfigMap kube-proxy.",
    judge: proxyMetrics,
  },
];
