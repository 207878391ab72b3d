import type { Problem } from "../errors.ts";
import { OIDC_PREFIX, oidcFlagsIn } from "../spec/access.ts";
import type { Cluster } from "../spec/cluster.ts";
import { runsApiServer } from "../spec/roles.ts";
import { file, type NodeFile, type NodeInput, PKI } from "./input.ts";

const CA_FILE = `${PKI}/oidc-ca.crt`;

/** All that the API server knows. By default it takes only the first, and some providers sign with another. */
const ALGORITHMS = "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512";

/** An API server fetches the provider's keys in the background, so it starts and serves while the provider is down. */
export function oidcFlags({ spec }: Cluster): Record<string, string> {
  const oidc = spec.access?.oidc;
  if (!oidc) return {};
  return {
    "oidc-issuer-url": oidc.issuer,
    "oidc-client-id": oidc.clientId,
    "oidc-signing-algs": ALGORITHMS,
    "oidc-username-claim": oidc.usernameClaim,
    "oidc-username-prefix": OIDC_PREFIX,
    "oidc-groups-prefix": OIDC_PREFIX,
    ...(oidc.groupsClaim && { "oidc-groups-claim": oidc.groupsClaim }),
    ...(oidc.caFile && { "oidc-ca-file": CA_FILE }),
  };
}

export function oidcFiles({ node, content: { oidcCa } }: NodeInput): NodeFile[] {
  return oidcCa && runsApiServer(node) ? [file(CA_FILE, oidcCa, 0o644, "components")] : [];
}

/** The file's own flags are checked when it is read. */
export function oidcProblems({ cluster, status, variant, node }: NodeInput): Problem[] {
  if (!cluster.spec.access?.oidc || !runsApiServer(node)) return [];
  const clashes = (settings: unknown, source: string, hint: string): Problem[] =>
    oidcFlagsIn(settings).map((name) => ({
      message: `the API server's --${name}, ${source}, clashes with access.oidc`,
      hint,
    }));
  return [
    ...clashes(variant.kubeadm.cluster, "from the image", "take it out of the recipe, or access.oidc out of the file."),
    ...clashes(
      status.adopted?.kubeadm.cluster,
      "which the cluster was adopted with",
      "take access.oidc out, and change the flags in the ClusterConfiguration.",
    ),
  ];
}
