import { X509Certificate } from "node:crypto";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Enrolment } from "../support/enrolment.js";
import { checkOneEtcd, servedCertificate } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { imageFile, KUBERNETES, PREVIOUS_KUBERNETES } from "../support/setup.js";
import { checkWorkload } from "../support/workload.js";

const lab = new Lab();
const enrolment = new Enrolment(lab, "far");
const describeCluster = (version) =>
  lab.file("far", { image: imageFile(version), groups: lab.groups(["cp-1", "cp-2"], ["w-1"]) });
const renew = async (host, group) => succeeded(await enrolment.run(host, (await enrolment.bundle(group)).file));
const versions = async () =>
  (await lab.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion.slice(1));
const [OLD, NEW] = [PREVIOUS_KUBERNETES, KUBERNETES];
let first;

beforeAll(async () => {
  await lab.up(["cp-1", "cp-2", "cp-3", "w-1", "w-2"]);
  await lab.apply(await describeCluster(OLD));
  first = await enrolment.bundle("workers");
  await Promise.all([renew("cp-3", "control"), enrolment.run("w-2", first.file).then(succeeded)]);
});
afterAll(() => lab.down());

test("an upgrade names the enrolled nodes, holds the workers for the control plane, and newer bundles finish it", async () => {
  const file = await describeCluster(NEW);
  const { stderr } = await lab.apply(file);
  expect(stderr).toContain(`a new bundle is needed on cp-3: the workers wait until it runs ${NEW}`);
  expect(stderr).toContain("a new bundle is needed on w-2");
  expect(await versions()).toEqual([NEW, NEW, OLD, OLD, OLD]);
  expect((await lab.garboard("bundle", "far", "--group", "workers", "--out", `${first.file}-early`)).stderr).toContain(
    "needed on cp-3",
  );
  await renew("cp-3", "control");
  await lab.apply(file);
  await renew("w-2", "workers");
  expect(await versions()).toEqual(Array(5).fill(NEW));
  expect((await lab.get("nodes")).items.filter(({ spec }) => spec.unschedulable)).toEqual([]);
  expect((await enrolment.run("w-2", first.file)).stderr).toContain("this machine has had a newer bundle");
  expect(await lab.garboard("plan", "-f", file)).toMatchObject({
    status: 0,
    stderr: expect.not.stringContaining("bundle"),
  });
});

test("a rotation waits for them twice, and they come through it", async () => {
  for (const stage of ["trust", "reissue"]) {
    const { stderr } = await lab.garboard("certs", "rotate-ca", "far", "--yes");
    for (const name of ["cp-3", "w-2"])
      expect(stderr).toContain(`a new bundle is needed on ${name}: the rotation is at the stage ${stage}`);
    await renew("cp-3", "control");
    await renew("w-2", "workers");
  }
  succeeded(await lab.garboard("certs", "rotate-ca", "far", "--yes"));
  await lab.connect("far");
  const ca = new X509Certificate(await lab.sh("cp-1", "cat /etc/kubernetes/pki/ca.crt"));
  for (const name of ["cp-3", "w-2"])
    expect((await servedCertificate(lab, name, 10250)).verify(ca.publicKey)).toBe(true);
  await checkOneEtcd(lab, ["cp-1", "cp-2", "cp-3"]);
  expect(await checkWorkload(lab.kubectl)).toHaveLength(5);
});
