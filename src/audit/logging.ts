import { listAt } from "../node/flags.ts";
import { dig } from "../os/data.ts";
import { formatList } from "../os/format.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { apiServer } from "./api-server.ts";
import { advise, type Control, fail, manual, PASS, unjudged, type Verdict } from "./control.ts";
import { byFile, set } from "./flags.ts";

// Section 3: how people log in, and what the audit policy records.

type Request = [verb: string, group: string, resource: string];

/** With the least level at which the log would hold the secret. */
const SECRET: [Request, level: string][] = [
  [["create", "", "secrets"], "Request"],
  [["update", "", "secrets"], "Request"],
  [["patch", "", "secrets"], "Request"],
  [["get", "", "secrets"], "RequestResponse"],
  [["list", "", "secrets"], "RequestResponse"],
  [["create", "authentication.k8s.io", "tokenreviews"], "Request"],
  [["create", "", "serviceaccounts/token"], "RequestResponse"],
];

const WANTED: Request[] = [
  ["get", "", "secrets"],
  ["patch", "apps", "deployments"],
  ["create", "certificates.k8s.io", "certificatesigningrequests"],
  ...["pods", "pods/exec", "pods/portforward", "serviceaccounts/token"].map((name): Request => ["create", "", name]),
  ...["pods/proxy", "services/proxy"].map((name): Request => ["get", "", name]),
];

function allows(list: unknown[], item: string): boolean {
  return list.length === 0 || list.includes(item);
}

function covers(rule: unknown, [verb, group, resource]: Request): boolean {
  const [kind, part] = resource.split("/");
  const patterns = [resource, "*", `${kind}/*`, ...(part ? [`*/${part}`] : [])];
  const names = (entry: unknown): boolean =>
    (dig(entry, "group") ?? "") === group && patterns.some((one) => allows(listAt(entry, "resources"), one));
  const resources = listAt(rule, "resources");
  if (listAt(rule, "nonResourceURLs").length > 0 || !allows(listAt(rule, "verbs"), verb)) return false;
  return resources.length === 0 || resources.some(names);
}

function isForEveryone(rule: unknown): boolean {
  return (
    ["users", "namespaces"].every((key) => listAt(rule, key).length === 0) &&
    allows(listAt(rule, "userGroups"), "system:authenticated") &&
    listAt(rule, "resources").every((entry) => listAt(entry, "resourceNames").length === 0)
  );
}

/** The levels at which some user's request is logged. The last is that of a user whom no rule names. */
function levelsOf(policy: Settings, request: Request): string[] {
  const rules = [...listAt(policy, "rules").filter((rule) => covers(rule, request)), { level: "None" }];
  return rules.slice(0, rules.findIndex(isForEveryone) + 1).map((rule) => String(dig(rule, "level")));
}

function judgePolicy(policy: Settings): Verdict {
  const names = (requests: Request[]): string => formatList([...new Set(requests.map(([, , name]) => name))], 10);
  const leaked = SECRET.filter(([request, least]) => levelsOf(policy, request).some((one) => one.startsWith(least)));
  if (leaked.length > 0) return fail(`it records the content of ${names(leaked.map(([request]) => request))}`);
  const missed = WANTED.filter((request) => levelsOf(policy, request).at(-1) === "None");
  return missed.length > 0 ? advise(`it does not record the use of ${names(missed)}`) : PASS;
}

const POLICY = "audit-policy-file";
const UNSEEN = "the cluster cannot tell who holds a credential.";

export const LOGGING: Control[] = [
  unjudged("3.1.1", "People do not log in with client certificates", UNSEEN),
  unjudged("3.1.2", "People do not log in with service accounts' tokens", UNSEEN),
  unjudged("3.1.3", "People do not log in with bootstrap tokens", UNSEEN),
  manual(apiServer("3.2.1", "The API server has an audit policy", set(POLICY))),
  manual({
    ...apiServer(
      "3.2.2",
      "The audit policy records what matters, and no secret",
      byFile(POLICY, judgePolicy, set(POLICY)),
    ),
    hint: "put a rule of the level Metadata for these first in the policy, or take audit-policy-file out to get garboard's.",
  }),
];
