import { expect } from "vitest";

const MANIFESTS = "/etc/kubernetes/manifests";
const KUBELET = "/var/lib/kubelet/config.yaml";
const AUDIT_LOG = "/var/log/garboard/audit.log";

/** The exit status, and the nodes on which each control has this result. */
export async function audit(lab, name, result = "fail", ...flags) {
  const { status, stdout, stderr } = await lab.garboard("audit", name, "-o", "json", ...flags);
  const { controls } = JSON.parse(stdout);
  if (!controls) throw new Error(stdout + stderr);
  const having = controls.filter((one) => one.result === result);
  const nodesOf = ({ findings }) => findings.filter((one) => one.result === result).flatMap(({ nodes }) => nodes);
  const open = controls.flatMap(({ id, findings }) =>
    findings.filter((one) => /fail|unknown/.test(one.result)).map(({ nodes, message }) => `${id} ${nodes}: ${message}`),
  );
  return { status, found: Object.fromEntries(having.map((one) => [one.id, nodesOf(one)])), why: open.join("\n") };
}

export async function expectCleanAudit(lab, name) {
  const { status, why } = await audit(lab, name);
  expect.soft({ status, why }).toEqual({ status: 0, why: "" });
}

/** Each is a control, a host, a change that restarts nothing, and the way back. */
function looseSettings(plane, worker) {
  const mode = (path, loose, strict = 600) => [`chmod ${loose} ${path}`, `chmod ${strict} ${path}`];
  const owner = (path, loose, strict = "root:root") => [`chown ${loose} ${path}`, `chown ${strict} ${path}`];
  const edit = (from, to) => [`sed -i 's/${from}/${to}/' ${KUBELET}`, `sed -i 's/${to}/${from}/' ${KUBELET}`];
  return [
    ["1.1.1", plane, ...mode(`${MANIFESTS}/kube-apiserver.yaml`, 644)],
    ["1.1.11", plane, ...mode("/var/lib/etcd", 755, 700)],
    ["1.1.12", plane, ...owner("/var/lib/etcd", "root:root", "etcd:etcd")],
    ["1.1.13", plane, ...mode("/etc/kubernetes/super-admin.conf", 640)],
    ["1.1.19", plane, ...owner("/etc/kubernetes/pki/ca.key", "ops")],
    ["4.1.6", worker, ...owner("/etc/kubernetes/kubelet.conf", ":ops")],
    ["4.1.9", worker, ...mode(KUBELET, 644)],
    ["4.2.2", worker, ...edit("mode: Webhook", "mode: AlwaysAllow")],
    ["4.2.10", worker, ...edit("rotateCertificates: true", "rotateCertificates: false")],
  ];
}

async function checkLooseSettings(lab, name, plane, worker) {
  const settings = looseSettings(plane, worker);
  const script = (host, column) => settings.filter((one) => one[1] === host).map((one) => one[column]);
  const change = (column) =>
    Promise.all([...new Set([plane, worker])].map((host) => lab.sh(host, script(host, column).join("\n"))));
  const list = { apiVersion: "v1", kind: "List" };
  const rbac = { apiVersion: "rbac.authorization.k8s.io/v1", metadata: { name: "loose", namespace: "default" } };
  const subjects = [{ kind: "Group", name: "system:authenticated" }];
  const objects = JSON.stringify({
    ...list,
    items: [
      { ...rbac, kind: "Role", rules: [{ apiGroups: [""], resources: ["secrets"], verbs: ["list"] }] },
      {
        ...rbac,
        kind: "RoleBinding",
        roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name: "loose" },
        subjects,
      },
    ],
  });
  try {
    await Promise.all([change(2), lab.kubectl(["create", "-f", "-"], objects)]);
    const { status, found, why } = await audit(lab, name);
    const expected = { ...Object.fromEntries(settings.map(([id, host]) => [id, [host]])), "5.1.2": [] };
    expect.soft({ status, found }, why).toEqual({ status: 2, found: expected });
  } finally {
    await Promise.all([change(3), lab.kubectl(["delete", "--wait=false", "--ignore-not-found", "-f", "-"], objects)]);
  }
}

async function checkAuditLog(lab, planes) {
  const marker = "what-no-log-may-hold";
  await lab.kubectl(["create", "secret", "generic", "audited", `--from-literal=key=${marker}`]);
  await lab.kubectl(["delete", "secret", "audited", "--wait=false"]);
  const read = async () => (await Promise.all(planes.map((host) => lab.sh(host, `cat ${AUDIT_LOG}`)))).join("");
  await expect.poll(async () => /"verb":"delete".*"name":"audited"/.test(await read())).toBe(true);
  const log = await read();
  expect.soft([marker, btoa(marker), "eyJhbGci", "TokenReview"].filter((text) => log.includes(text))).toEqual([]);
  // None of garboard's own pods has been warned of.
  const warned = log.split("\n").filter((line) => line.includes("audit-violations") && line.includes('"kube-system"'));
  expect.soft(warned).toEqual([]);
  expect.soft(await lab.sh(planes[0], `stat -c '%a %U' "\${1%/*}" "$1"`, AUDIT_LOG)).toBe("700 root\n600 root\n");
}

/**
 * For a new cluster whose nodes are all up, and none enrolled: `audit` finds nothing, and then ten settings that are
 * loosened by hand. They are put back, and nothing restarts. `planes` are all of its control planes.
 */
export async function checkHardening(lab, name, planes, worker) {
  await expectCleanAudit(lab, name);
  await checkAuditLog(lab, planes);
  await checkLooseSettings(lab, name, planes[0], worker);
}
