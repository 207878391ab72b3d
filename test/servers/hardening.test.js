import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { readObjects } from "../../src/audit/api.ts";
import { judge } from "../../src/audit/judge.ts";
import { KubeClient, routeTo } from "../../src/kube/client.ts";
import { AUDIT_POLICY } from "../../src/node/audit-policy.ts";
import { withHardening } from "../../src/node/hardening.ts";
import { admissionConfiguration } from "../../src/node/hardening-files.ts";
import { startApiServer } from "../support/api-server.js";
import { onBareHost } from "../support/bare-host.js";
import { succeeded } from "../support/run.js";

describe("a real API server with a new cluster's flags", () => {
  const folder = mkdtempSync(join(tmpdir(), "garboard-hardening-"));
  const cluster = { spec: { defaults: 1, podSecurity: { enforce: "baseline", warn: "restricted" } } };
  let server, api;
  const send = (method, path, body, type) => api.send({ method, path, body, type });

  beforeAll(async () => {
    writeFileSync(join(folder, "audit.yaml"), JSON.stringify(AUDIT_POLICY));
    writeFileSync(join(folder, "admission.yaml"), JSON.stringify(admissionConfiguration(cluster)));
    const flags = withHardening({ cluster, status: {} }, {}).apiServer.extraArgs.map(({ name, value }) => [
      name,
      value.startsWith("/") ? join(folder, basename(value)) : value,
    ]);
    server = await startApiServer(folder, { flags: Object.fromEntries(flags) });
    const credentials = { ca: readFileSync(server.caFile, "utf8"), token: () => server.token, serverName: "127.0.0.1" };
    api = new KubeClient([routeTo(`127.0.0.1:${server.port}`)], credentials, new AbortController().signal);
    for (const namespace of ["default", "kube-system"]) {
      const account = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default", namespace } };
      await vi.waitFor(() => api.apply(account), { timeout: 20_000 });
    }
  });
  afterAll(async () => {
    api?.close();
    await server?.stop();
    rmSync(folder, { recursive: true, force: true });
  });

  test("logs who used a Secret, and never its content, not even in an error", async () => {
    const [path, marker] = ["/api/v1/namespaces/default/secrets", "what-no-log-may-hold"];
    const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "db" }, stringData: { key: marker } };
    await send("POST", path, secret);
    await send("PUT", `${path}/db`, secret);
    await send("POST", path, { ...secret, data: { key: marker } });
    await send("GET", path);
    const refused = await send("PATCH", `${path}/db`, { data: { other: 5 } }, "application/merge-patch+json");
    expect(refused.body).toContain(btoa(marker));
    const request = await send("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", {});
    const { token } = JSON.parse(request.body).status;
    expect((await send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", { spec: { token } })).status).toBe(201);
    await send("DELETE", `${path}/db`);

    const read = () => readFileSync(join(folder, "audit.log"), "utf8");
    await expect.poll(read).toContain('"verb":"delete"');
    expect([marker, btoa(marker), token, "tokenreviews", "/readyz"].filter((text) => read().includes(text))).toEqual(
      [],
    );
    const events = read().trim().split("\n").map(JSON.parse);
    const used = events.filter(({ objectRef }) => objectRef?.resource === "secrets").map(({ verb }) => verb);
    expect(used.sort()).toEqual(["create", "create", "delete", "list", "patch", "update"]);
    expect(new Set(events.map(({ user }) => user.username))).toEqual(new Set(["admin"]));
  });

  test("enforces one level and warns of another, except in kube-system", async () => {
    const create = (namespace, spec) => {
      const pod = { apiVersion: "v1", kind: "Pod", metadata: { name: "p", namespace } };
      const body = { ...pod, spec: { ...spec, containers: [{ name: "c", image: "none" }] } };
      return server.kubectl(["create", "--dry-run=server", "--validate=false", "-f", "-"], JSON.stringify(body));
    };
    const host = { hostNetwork: true };
    expect(await Promise.all([create("default", host), create("default"), create("kube-system", host)])).toMatchObject([
      { status: 1, stderr: expect.stringContaining('violates PodSecurity "baseline') },
      { status: 0, stderr: expect.stringContaining('would violate PodSecurity "restricted') },
      { status: 0, stderr: "" },
    ]);
  });

  test("audit passes Kubernetes's own rights, and fails those that everyone is given", async () => {
    const rights = async () =>
      judge({ nodes: [], objects: await readObjects(api) })
        .filter(({ id, result }) => id.startsWith("5.1.") && /fail|advice/.test(result))
        .map(({ id, result }) => `${id} ${result}`);
    expect(await rights()).toEqual(["5.1.5 advice"]);
    const bind = (...args) => server.kubectl(["create", "clusterrolebinding", ...args]);
    succeeded(await bind("all", "--clusterrole=system:kubelet-api-admin", "--group=system:serviceaccounts"));
    succeeded(await bind("ann", "--clusterrole=system:aggregate-to-edit", "--user=ann"));
    expect(await rights()).toEqual(
      ["5.1.2", "5.1.4", "5.1.5", "5.1.8"].map((id) => `${id} advice`).concat("5.1.10 fail", "5.1.13 advice"),
    );
  });
});

describe("the account etcd", () => {
  const host = (accounts, script) =>
    onBareHost(`
      write /etc/passwd 'root:x:0:0::/root:/bin/sh\n'; write /etc/group 'root:x:0:\n'
      write /etc/shadow 'root:*:1::::::\n'; write /etc/login.defs 'USERGROUPS_ENAB yes\n'
      useradd ops; ${accounts}
      mkdir -p /var/lib/garboard/found /data/etcd; chown ops /data/etcd; ln -s /data/etcd /var/lib/etcd
      write /etc/kubernetes/bootstrap/private-folders 'etcd /var/lib/etcd\n'
      state() { md5sum /etc/passwd* /etc/group* /etc/shadow*; stat -c %U:%G /data/etcd; ls /var/lib/garboard/found; }
      permissions() { sh /garboard/assets/node/permissions.sh "$1"; }
      state >/tmp/before
      permissions check; permissions apply; permissions apply; permissions check
      stat -c '%a %U:%G' /data/etcd
      ${script}
      state | diff /tmp/before -`);
  const expected = "/var/lib/etcd is not for the account etcd alone\n700 etcd:etcd\n";

  test.each([
    ["is made, and removed again", ""],
    ["stays if the host had it", "useradd --system etcd"],
    ["leaves a group that the host had", "groupadd etcd"],
    ["leaves a user that the host had", "useradd --gid ops etcd"],
  ])("%s", async (_, accounts) => {
    expect(await host(accounts, "permissions undo")).toMatchObject({ status: 0, stdout: expected });
  });

  test("is not made before etcd has a folder, and once by two runs at a time", async () => {
    const script = `permissions undo; mv /data/etcd /data/later; permissions apply; grep -c etcd /etc/passwd || true
      mv /data/later /data/etcd; permissions apply & permissions apply; wait $!; grep -c etcd /etc/passwd
      permissions undo`;
    expect(await host("", script)).toMatchObject({ status: 0, stdout: `${expected}0\n1\n` });
  });

  test("goes when the node's config drops the script", async () => {
    const script = "sh /var/lib/garboard/found/permissions/undo.sh apply";
    expect(await host("", script)).toMatchObject({ status: 0, stdout: expected });
  });
});
