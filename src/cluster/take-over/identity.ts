import { X509Certificate } from "node:crypto";
import { PKI } from "../../bundle/input.ts";
import { clusterConfiguration } from "../../bundle/kubeadm.ts";
import { sha256 } from "../../os/files.ts";
import { inspect } from "../../pki/certificates.ts";
import { canonical } from "../../spec/addresses.ts";
import { dig } from "../../spec/yaml.ts";
import type { Candidate, Loss } from "./loss.ts";

// What a node would lose of its name, its keys and its certificates.

function lostKeys({ found, files, input }: Candidate): Loss[] {
  const advice = `run \`garboard state refresh ${input.cluster.metadata.name}\`, which reads the keys from the control planes.`;
  const wanted = new Map([[`${PKI}/ca.crt`, input.keys.ca.cert], ...files]);
  return [...wanted].flatMap(([path, text]) => {
    const digest = found[`digest ${path}`];
    if (digest === undefined || digest.startsWith(sha256(text.replace(/\s/g, "")))) return [];
    return { name: `file ${path}`, now: "its own", next: "the state's, which differs", advice, isVital: true };
  });
}

function lostCertificates({ facts, input }: Candidate): Loss[] {
  const { apiserver, kubelet } = facts.installation?.certificates ?? {};
  const foreign = Object.entries({ "kube-apiserver": apiserver, kubelet }).flatMap(([component, pem]): Loss[] => {
    if (inspect(pem)?.signedBy(input.keys.ca.cert) !== false) return [];
    const { issuer = "" } = new X509Certificate(pem ?? "");
    // A kubelet that is given no certificate makes a CA of its own for one.
    if (/-ca@\d+$/.test(issuer)) return [];
    const advice = "move it out of kubeadm's folders, and name it in a flag.";
    return [
      { name: `${component} certificate`, now: `signed by ${issuer.split("\n")}`, next: "the cluster CA's", advice },
    ];
  });
  if (input.node.role === "worker") return foreign;

  const { api, network } = input.cluster.spec;
  const listed = [dig(clusterConfiguration(input), "apiServer", "certSANs")]
    .flat()
    .map((name) => canonical(String(name)));
  const builtIn = ["", ".default", ".default.svc", `.default.svc.${network.dnsDomain}`].map(
    (end) => `kubernetes${end}`,
  );
  const lost = inspect(apiserver)?.names.filter((name) => !listed.includes(name) && !builtIn.includes(name)) ?? [];
  const spec = { api: { names: [...api.names, ...lost] } };
  const names: Loss = { name: "kube-apiserver certSANs", now: lost, next: undefined, cure: { kind: "spec", spec } };
  return lost.length > 0 ? [...foreign, names] : foreign;
}

export function lostIdentity(candidate: Candidate): Loss[] {
  const [now, next] = [candidate.facts.hostname, candidate.input.node.name];
  return [
    ...(now.toLowerCase() === next ? [] : [{ name: "host name", now, next }]),
    ...lostKeys(candidate),
    ...lostCertificates(candidate),
  ];
}
