import { GarboardError } from "../../../errors.ts";
import type { KubeObject } from "../../../kube/objects.ts";
import type { Login } from "../../../openstack/login.ts";
import { sha256 } from "../../../os/files.ts";
import { CONFIG_FOLDER, CONFIG_SECRET, NAMESPACE } from "./common.ts";

export interface CloudAccess extends Pick<Login, "authUrl" | "region" | "interface" | "ca" | "insecure"> {
  /** An application credential. */
  credential: { id: string; secret: string };
  /** Where the load balancers of Services get their addresses. */
  subnetId: string;
  /** Without it, those load balancers get no floating IP. */
  externalNetworkId?: string | undefined;
  /** Octavia's provider. */
  loadBalancerProvider?: string | undefined;
}

export function configSecret(access: CloudAccess): KubeObject {
  const files = Object.entries(configFiles(access));
  return {
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: CONFIG_SECRET, namespace: NAMESPACE },
    type: "Opaque",
    data: Object.fromEntries(files.map(([name, text]) => [name, Buffer.from(text).toString("base64")])),
  };
}

/** Whoever may list pods can read it, so the secret is left out. A new secret comes with a new id. */
export function configDigest(access: CloudAccess): string {
  const files = configFiles({ ...access, credential: { id: access.credential.id, secret: "" } });
  return sha256(JSON.stringify(files)).slice(0, 16);
}

function configFiles(access: CloudAccess): Record<string, string> {
  const { ca, credential, externalNetworkId, loadBalancerProvider } = access;
  const global = section("Global", {
    "auth-url": access.authUrl,
    "application-credential-id": credential.id,
    "application-credential-secret": credential.secret,
    region: access.region,
    "os-endpoint-type": access.interface,
    "ca-file": ca && `${CONFIG_FOLDER}/ca.crt`,
    "tls-insecure": access.insecure ? "true" : undefined,
  });
  const loadBalancer = section("LoadBalancer", {
    "subnet-id": access.subnetId,
    "floating-network-id": externalNetworkId,
    "internal-lb": externalNetworkId ? undefined : "true",
    "lb-provider": loadBalancerProvider,
    "lb-method": loadBalancerProvider === "ovn" ? "SOURCE_IP_PORT" : undefined,
    "create-monitor": "true",
  });
  return { "cloud.conf": `${global}\n${loadBalancer}`, ...(ca && { "ca.crt": ca }) };
}

/** In the dialect of Go's gcfg, which is that of git's configuration. */
function section(name: string, values: Record<string, string | undefined>): string {
  const lines = Object.entries(values).flatMap(([key, value]) => {
    if (!value) return [];
    if (/\p{Cc}/u.test(value)) {
      throw new GarboardError("invalid-option", `the cloud add-ons' ${key} holds a line break or a control character`, {
        hint: "take it out.",
      });
    }
    return `${key} = "${value.replace(/["\\]/g, "\\$&")}"\n`;
  });
  return `[${name}]\n${lines.join("")}`;
}
