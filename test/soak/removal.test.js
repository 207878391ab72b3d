import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Enrolment } from "../support/enrolment.js";
import { snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { BUSYBOX } from "../support/workload.js";

// A cluster among its operator's links, mounts and files. The tests run in order.

const lab = new Lab();
const found = {};
let file;

const BEFORE = {
  cp: `
    mkdir -p /etc/kubernetes/backups /data/backups; mount --bind /data/backups /etc/kubernetes/backups
    echo kept >/etc/kubernetes/backups/a`,
  w: "mkdir -p /data/kubelet /data/pv; ln -s /data/kubelet /var/lib/kubelet",
};

/** A pod that writes to a local volume, and to a hostPath volume in the kubelet's folder. */
function writer() {
  const metadata = { name: "writer" };
  const claimed = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
  const here = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: ["w"] }] };
  const container = {
    name: "writer",
    image: BUSYBOX,
    command: ["sh", "-ec", "echo kept | tee /local/a /host/a; exec httpd -f -p 8080"],
    readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
    volumeMounts: ["local", "host"].map((name) => ({ name, mountPath: `/${name}` })),
  };
  const specs = {
    PersistentVolume: {
      ...claimed,
      capacity: { storage: "1Mi" },
      local: { path: "/data/pv" },
      nodeAffinity: { required: { nodeSelectorTerms: [here] } },
    },
    PersistentVolumeClaim: { ...claimed, resources: { requests: { storage: "1Mi" } } },
    Pod: {
      containers: [container],
      volumes: [
        { name: "local", persistentVolumeClaim: { claimName: "writer" } },
        { name: "host", hostPath: { path: "/var/lib/kubelet/mine", type: "DirectoryOrCreate" } },
      ],
    },
  };
  const items = Object.entries(specs).map(([kind, spec]) => ({ apiVersion: "v1", kind, metadata, spec }));
  return JSON.stringify({ apiVersion: "v1", kind: "List", items });
}

beforeAll(async () => {
  await lab.up(["cp", "w"]);
  for (const [name, script] of Object.entries(BEFORE)) {
    await lab.sh(name, script);
    found[name] = await snapshot(lab, name);
  }
  file = await lab.file("prod", { groups: lab.groups(["cp"], ["w"]) });
  await lab.apply(file);
});
afterAll(() => lab.down());

test("a backup is restored where etcd's log has been given a disk of its own", async () => {
  const backup = join(lab.folder, "backup.tar");
  await lab.kubectl(["create", "configmap", "early"]);
  succeeded(await lab.garboard("etcd", "backup", "prod", "--out", backup));
  await lab.kubectl(["create", "configmap", "late"]);
  await lab.sh("cp", "cd /var/lib/etcd/member; mount --bind wal wal; echo kept >wal/notes");
  succeeded(await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--yes"));
  expect(await lab.kubectl(["get", "configmaps", "-o", "name"])).toBe("configmap/early\nconfigmap/kube-root-ca.crt\n");
  await lab.sh("cp", "cd /var/lib/etcd; ls former-member/wal/*.wal; rm member/wal/notes; umount --lazy member/wal");
});

test("an expelled machine cannot register until it has been reset and enrolled again", async () => {
  await lab.install("far");
  const [enrolment, blank] = [new Enrolment(lab, "prod"), await snapshot(lab, "far")];
  succeeded(await enrolment.run("far", (await enrolment.bundle("workers")).file));
  const node = JSON.stringify({ ...(await lab.get("node", "far")), metadata: { name: "far" } });
  succeeded(await lab.garboard("bundle", "expel", "prod", "far", "--yes"));
  await expect(lab.kubectl(["create", "-f", "-"], node)).rejects.toThrow("host-was-removed");
  succeeded(await enrolment.run("far", undefined, "--reset"));
  expect(await snapshot(lab, "far")).toEqual(blank);
  expect((await enrolment.run("far")).stderr).toContain("far is a worker of prod");
  await lab.powerOff("far");
});

test("delete ends, and takes only what the cluster made", async () => {
  await lab.kubectl(["apply", "-f", "-"], writer());
  const trouble = await lab.kubectl(["wait", "pod/writer", "--for=condition=Ready", "--timeout=45s"]).then(
    () => "",
    () => lab.kubectl(["describe", "pod/writer", "pvc/writer"]),
  );
  expect.soft(trouble).toBe("");
  await lab.sh(
    "cp",
    `cp -a /var/lib/etcd /data/etcd; mount --bind /data/etcd /var/lib/etcd
    echo kept >/var/lib/etcd/snapshot.db; echo kept >/etc/kubernetes/pki/mine.key`,
  );
  succeeded(await lab.garboard("delete", "prod", "--yes"));

  const files = (name, folders) => lab.sh(name, `grep -r '' ${folders} | sort`);
  expect.soft(await files("w", "/data")).toBe("/data/kubelet/mine/a:kept\n/data/pv/a:kept\n");
  expect
    .soft(await files("cp", "/etc/kubernetes /var/lib/etcd"))
    .toBe("/etc/kubernetes/backups/a:kept\n/etc/kubernetes/pki/mine.key:kept\n/var/lib/etcd/snapshot.db:kept\n");
  expect
    .soft(await lab.sh("w", "ls -A /data/kubelet; ls -d /run/garboard* /run/containerd 2>/dev/null || true"))
    .toBe("mine\n");
  // The copy that the mount covered is the operator's to delete.
  await lab.sh("cp", "umount /var/lib/etcd; rm -r /var/lib/etcd /etc/kubernetes/pki");
  for (const name of ["cp", "w"]) expect.soft(await snapshot(lab, name)).toEqual(found[name]);
});
