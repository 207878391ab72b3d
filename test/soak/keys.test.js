import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { KeyWitness } from "../support/key-rotation.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";

const lab = new Lab();
const planes = ["cp-1", "cp-2"];
const witness = new KeyWitness(lab, planes);
const backup = join(lab.folder, "before.tar");
const spec = { registry: { enabled: true } };
let file;

beforeAll(async () => {
  await lab.up(planes);
  file = await lab.file("keys", { ...spec, groups: lab.groups(planes) });
  await lab.apply(file);
  await witness.deploy();
  succeeded(await lab.garboard("etcd", "backup", "keys", "--out", backup));
});
afterAll(() => lab.down());

async function rotate(...flags) {
  const result = await lab.garboard("keys", "rotate", "keys", "--yes", ...flags);
  console.log(result.stderr, result.stdout);
  return succeeded(result);
}

/** Writes a Secret through one API server after another. Resolves to those that were stored, and the longest gap in seconds. */
async function writingDuring(change) {
  const [names, times] = [[], [Date.now()]];
  let isOver = false;
  const writer = (async () => {
    for (let i = 0; !isOver; i++) {
      const server = [`--server=https://${lab.address(planes[i % 2])}:6443`, "--request-timeout=5s"];
      const write = witness.kubectl(...server, "create", "secret", "generic", `write-${i}`, "--from-literal=a=b");
      if (!(await write.catch(() => undefined))) continue;
      names.push(`secret/write-${i}`);
      times.push(Date.now());
      await sleep(2000);
    }
  })();
  try {
    await change();
  } finally {
    isOver = true;
    await writer;
  }
  return { names, gap: Math.max(...[...times.slice(1), Date.now()].map((at, i) => at - times[i])) / 1000 };
}

test("a token that the old key signed is refused after a rotation, through which the API took Secrets", async () => {
  const { names, gap } = await writingDuring(async () => {
    expect(await rotate("--pause")).toContain("not used yet");
    expect(await rotate("--pause")).toContain("old and new tokens both work");
    expect(await witness.usersOf(witness.token)).not.toContain("refused");
    expect(await rotate()).toContain("has new keys: service-account, encryption");
  });
  console.log(`${names.length} Secrets were written, at most ${gap} s apart`);
  expect.soft(gap).toBeLessThan(20);
  expect.soft((await witness.kubectl("get", "secrets", "-o", "name")).split("\n")).toEqual(expect.arrayContaining(names));
  await witness.checkRotated();
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("keys: no changes\n");
});

test("a backup from before it restores, says that an old key is back, and revives no token", async () => {
  planes.pop();
  file = await lab.file("keys", { ...spec, groups: lab.groups(planes) });
  const restored = await lab.garboard("etcd", "restore", "-f", file, "--from", backup, "--yes");
  expect(succeeded(restored) + restored.stderr).toContain("an old key for Secrets comes back, only to read");
  await lab.connect("keys");
  await witness.checkSecrets();
  await witness.checkOldTokenIsRefused();
  expect((await lab.garboard("status", "keys")).stdout).toContain("a rotation of the keys stands at the stage align");
});

test("the next rotation drops that key again, and apply rolls out the registry's", async () => {
  const login = () => lab.sh("cp-1", "cat /etc/kubernetes/bootstrap/registry/htpasswd");
  const before = await login();
  await witness.kubectl("delete", "pod", "lone", "--ignore-not-found");
  await witness.deploy();
  await rotate("--keep-pods", "--registry");
  await witness.checkRotated({ keptPods: true });
  await lab.apply(file);
  expect(await login()).not.toBe(before);
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("keys: no changes\n");
});
