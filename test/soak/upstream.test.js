import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { openImage } from "../../dist/image/image.js";
import { recipe, writeTree } from "../support/images.js";
import { Lab } from "../support/lab.js";
import { startMirror, withoutImages } from "../support/lab-mirror.js";
import { writeReleases } from "../support/mirror.js";
import { succeeded } from "../support/run.js";
import { makeTls } from "../support/servers.js";
import { KUBERNETES, unpack } from "../support/setup.js";
import { BUSYBOX, checkWorkload } from "../support/workload.js";

// No file here names a source. For arm64, the mirror holds files that only say so.

const lab = new Lab();
const at = (name) => join(lab.folder, name);
let mirror;

const requests = async () => (await readFile(join(mirror.files, "requests"), "utf8")).trim().split("\n");

beforeAll(async () => {
  await lab.up(["a", "b"]);
  await lab.addNetwork("2001:db8::ff/64", { a: "2001:db8::1/64", b: "2001:db8::2/64" });
  await lab.sh("b", "ip address add 2001:db8:1::2/64 dev eth0 nodad; ip route add 2001:db8::/64 dev eth1 metric 5");
  await withoutImages(lab.home);
  mirror = await startMirror(lab, await makeTls(lab.folder, lab.network.gateway));
  await writeFile(at("arm64"), "arm64");
  await writeReleases(mirror.files, "arm64", { ...mirror.settings.versions, kubernetes: KUBERNETES }, () =>
    at("arm64"),
  );
});
afterAll(async () => {
  await mirror?.stop();
  await lab.down();
});

test("a dual-stack cluster comes up from the upstream source, and both families carry traffic", async () => {
  const network = { pods: ["10.244.0.0/16", "fd00:1::/56"], services: "10.96.0.0/12,fd00:2::/112" };
  const groups = lab.groups([{ address: lab.address("a"), secondAddress: "2001:db8::1" }], ["b"]);
  const file = await lab.file("both", { ...mirror.settings, image: undefined, kubernetes: "1.34", network, groups });
  await lab.apply(file);
  const addresses = (await lab.get("nodes")).items.map(({ status }) =>
    status.addresses.slice(0, 2).map(({ address }) => address),
  );
  expect(addresses).toEqual([
    [lab.address("a"), "2001:db8::1"],
    [lab.address("b"), "2001:db8:1::2"],
  ]);

  // This image has no busybox, so the nodes pull it from the mirror.
  expect(await lab.sh("b", "ctr -n k8s.io images list")).not.toContain(BUSYBOX);
  const more = async (pods) => {
    const { namespace } = pods[0];
    const spec = { selector: { app: "web" }, ports: [{ port: 80, targetPort: 8080 }], ipFamilies: ["IPv6"] };
    const service = { apiVersion: "v1", kind: "Service", metadata: { name: "six", namespace }, spec };
    await lab.kubectl(["apply", "-f", "-"], JSON.stringify(service));
    const six = async ({ name }) => (await lab.get("pod", name, "-n", namespace)).status.podIPs[1].ip;
    for (const [from, to] of [pods, pods.toReversed()]) {
      expect(await six(to)).toMatch(/^fd00:1:/);
      expect(await from.sh(`timeout 10 wget -qO- http://[${await six(to)}]:8080/cgi-bin/caller`)).toBe(
        `[${await six(from)}]`,
      );
      // Its callers' addresses show which family the Service carried.
      const call = `timeout 4 wget -qO- http://six.${namespace}.svc.cluster.local./cgi-bin/caller || true`;
      await expect.poll(() => from.sh(call)).toMatch(/^\[fd00:1:/);
    }
  };
  expect(await checkWorkload(lab.kubectl, { more })).toEqual(["a", "b"]);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("both: no changes\n");
});

test("a second architecture is fetched alone, and gets its own binaries", async () => {
  const before = await requests();
  await writeTree(lab.folder, {
    "two.yaml": recipe("two", { ...mirror.settings, kubernetes: KUBERNETES, architectures: ["arm64", "amd64"] }),
  });
  succeeded(await lab.garboard("image", "build", "-f", at("two.yaml"), "--out", at("two.tar")));
  const all = await requests();
  expect(all.slice(before.length).filter((path) => !/arm64|runc.sha256sum|SHA256SUMS/.test(path))).toEqual([]);
  expect(before.filter((path) => path.includes("arm64"))).toEqual([]);
  expect(new Set(before).size).toBe(before.length);

  const [amd64, arm64] = (await openImage(at("two.tar"))).variants;
  expect([amd64.architecture, arm64.architecture]).toEqual(["amd64", "arm64"]);
  for (const name of ["base", "kubelet"])
    await unpack(
      arm64.layers.find((layer) => layer.name === name),
      at("foreign"),
    );
  expect(await readFile(at("foreign/usr/local/bin/kubelet"), "utf8")).toBe("arm64");
  const AARCH64 = 183;
  expect((await readFile(at("foreign/opt/garboard/bin/haproxy"))).readUInt16LE(18)).toBe(AARCH64);
  for (const { name, version, source, digest } of arm64.components) {
    expect([name, version, source, digest].join(" ")).toMatch(
      /^\S+ \S+ (https:\/\/\S+arm64\S*|registry.k8s.io\S+|Debian 13) sha256:\w{64}$/,
    );
  }
});
