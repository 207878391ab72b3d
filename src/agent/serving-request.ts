import "reflect-metadata";
import type { X509Certificate } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { ExtensionsAttribute, Pkcs10CertificateRequest, SubjectAlternativeNameExtension } from "@peculiar/x509";
import { messageOf } from "../errors.ts";
import { canonical } from "../spec/addresses.ts";
import type { ClusterNode } from "./nodes.ts";

// Clients take any certificate from the cluster CA for an API server's if it has the right name. So a request must be for
// exactly its own Node's name and addresses, of which none is an API server's or another Node's.

/** The `spec` of a CertificateSigningRequest. The API server fills in `username` and `groups`. */
export interface ServingRequest {
  /** PEM, in base64. */
  request: string;
  username?: string;
  groups?: string[];
  usages?: string[];
}

const USAGES = ["digital signature", "key encipherment", "server auth"];

/** One block and nothing else, so that the signer reads the very request that was checked. */
const PEM = /^-----BEGIN CERTIFICATE REQUEST-----\n([A-Za-z0-9+/=\n]+)-----END CERTIFICATE REQUEST-----\n?$/;

/** Undefined if the request may be approved. */
export async function reasonToRefuse(
  { request, username, groups = [], usages = [] }: ServingRequest,
  nodes: ClusterNode[],
  apiServer: X509Certificate,
): Promise<string | undefined> {
  const node = nodes.find(({ name }) => username === `system:node:${name}`);
  if (!node || !groups.includes("system:nodes")) return "it does not come from the kubelet of a Node";
  if (!usages.includes("server auth") || usages.some((usage) => !USAGES.includes(usage))) {
    return "its usages are not those of a serving certificate";
  }
  const unreadable = (error: unknown): string => `it cannot be read (${messageOf(error)})`;
  return claimedNames(node, nodes, apiServer) ?? (await wrongContent(atob(request), node).catch(unreadable));
}

/** A kubelet reports its own addresses, so they prove nothing. */
function claimedNames(node: ClusterNode, nodes: ClusterNode[], apiServer: X509Certificate): string | undefined {
  if (node.addresses.length === 0) return "its Node has no address";
  if (apiServer.checkHost(node.name, { subject: "never" })) return `${node.name} is a name of the API server`;
  for (const address of node.addresses) {
    // The signer would write such an address as the IPv4 address that it maps.
    if (address.startsWith("::ffff:")) return `${address} is an IPv4-mapped address`;
    if (apiServer.checkIP(address)) return `${address} is an address of the API server`;
    const other = nodes.find(({ name, addresses }) => name !== node.name && addresses.includes(address));
    if (other) return `${address} is also an address of ${other.name}`;
  }
  return undefined;
}

async function wrongContent(pem: string, { name, addresses }: ClusterNode): Promise<string | undefined> {
  const base64 = PEM.exec(pem)?.[1];
  if (!base64) return "it is not exactly one PEM block";
  const csr = new Pkcs10CertificateRequest(Buffer.from(base64, "base64"));
  if (!(await csr.verify())) return "its signature is wrong";

  const subject = csr.subjectName
    .toJSON()
    .flatMap((part) => Object.entries(part).map((field) => field.flat().join("=")));
  if (!isSameSet(subject, ["O=system:nodes", `CN=system:node:${name}`])) return "its subject is not its Node's";

  // The signer reads every extension request, where a parser may stop at the first.
  const [attribute, ...others] = csr.attributes;
  const isSingle = attribute instanceof ExtensionsAttribute && attribute.values.length === 1 && others.length === 0;
  const [extension, ...more] = isSingle ? attribute.items : [];
  if (!(extension instanceof SubjectAlternativeNameExtension) || more.length > 0) {
    return "it must have one extension, that of its names";
  }
  const names = extension.names.toJSON();
  // The parser skips kinds of name that it does not know, and then writing the names again gives other bytes.
  const isWhole = isDeepStrictEqual(new SubjectAlternativeNameExtension(names).value, extension.value);
  const asked = names.map(({ type, value }) => `${type}:${type === "ip" ? canonical(value) : value}`);
  const own = [`dns:${name}`, ...addresses.map((address) => `ip:${address}`)];
  return isWhole && isSameSet(asked, own) ? undefined : `it must be for exactly ${own.join(", ")}`;
}

function isSameSet(some: string[], others: string[]): boolean {
  return isDeepStrictEqual(some.toSorted(), others.toSorted());
}
