// What the API server's audit log records. The first rule that matches a request decides.

const READS = ["get", "list", "watch"];
const CONTROL_PLANE = ["system:kube-controller-manager", "system:kube-scheduler"];

/** Those that read the most. Any other account in kube-system may be an add-on's or a person's, and is logged. */
const BUSY_ACCOUNTS = ["kube-proxy", "coredns", "generic-garbage-collector", "namespace-controller"]
  .concat("resourcequota-controller")
  .map((name) => `system:serviceaccount:kube-system:${name}`);

function resources(group: string, ...names: string[]): { group: string; resources: string[] }[] {
  return [{ group, resources: names }];
}

function ignored(rule: object): object {
  return { level: "None", ...rule };
}

const LEASES = resources("coordination.k8s.io", "leases");
const TOKENS = resources("", "serviceaccounts/token");
const SECRETS = resources("", "secrets");
const SESSIONS = ["pods/exec", "pods/attach", "pods/portforward", "pods/proxy", "services/proxy", "nodes/proxy"];

const NOISE = [
  { users: ["system:apiserver"] },
  { nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", "/version"] },
  { userGroups: ["system:authenticated"], nonResourceURLs: ["/api*", "/openapi/*", "/metrics"] },
  { resources: [...resources("", "events"), ...resources("events.k8s.io", "events")], verbs: ["create", "patch"] },
  { resources: resources("authentication.k8s.io", "tokenreviews") },
  { resources: resources("authorization.k8s.io", "subjectaccessreviews") },
  { userGroups: ["system:nodes", "system:serviceaccounts"], verbs: ["get", "update"], resources: LEASES },
  { users: CONTROL_PLANE, resources: [...LEASES, ...TOKENS] },
  { userGroups: ["system:nodes"], resources: [...resources("", "nodes/status", "pods/status"), ...TOKENS] },
];

/** Only the bodies of RBAC objects are kept: any other may hold a password. */
export const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitManagedFields: true,
  rules: [
    ...NOISE.map(ignored),
    // The error for a patch that does not fit quotes the whole patched object, and every level records errors.
    { level: "Metadata", verbs: ["patch"], resources: SECRETS, omitStages: ["ResponseComplete", "Panic"] },
    // A watch or a session is recorded when it starts, too.
    { level: "Metadata", resources: [...SECRETS, ...resources("", ...SESSIONS)], omitStages: ["RequestReceived"] },
    ignored({ users: [...CONTROL_PLANE, ...BUSY_ACCOUNTS], verbs: READS }),
    ignored({ userGroups: ["system:nodes"], verbs: READS }),
    {
      level: "Request",
      verbs: ["create", "update", "patch"],
      resources: [{ group: "rbac.authorization.k8s.io" }],
      omitStages: ["RequestReceived"],
    },
    { level: "Metadata", omitStages: ["RequestReceived", "ResponseStarted"] },
  ],
};
