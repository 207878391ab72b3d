import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";

const lab = new Lab();
const ENCRYPTION = "/etc/kubernetes/pki/encryption.yaml";

beforeAll(() => lab.up(["cp-1"]));
afterAll(() => lab.down());

test("a state that is rebuilt has the key that an operator added, and every Secret stays readable", async () => {
  const file = await lab.file("own", { groups: lab.groups(["cp-1"]) });
  await lab.apply(file);
  await lab.kubectl(["create", "secret", "generic", "early", "--from-literal=a=b"]);

  const config = parse(await lab.sh("cp-1", 'cat "$1"', ENCRYPTION));
  config.resources[0].providers.unshift({ aescbc: { keys: [{ name: "newer", secret: btoa("k".repeat(16)) }] } });
  const restart = `
    printf %s "$1" >"$2"
    id=$(ctr -n k8s.io containers list -q 'labels."io.kubernetes.container.name"==kube-apiserver')
    ctr -n k8s.io tasks kill --signal KILL "$id"`;
  await lab.sh("cp-1", restart, stringify(config), ENCRYPTION);
  const create = () => lab.kubectl(["create", "secret", "generic", "late", "--from-literal=a=b"]).catch(String);
  await expect.poll(create).toMatch(/created|already exists/);

  const state = ["--state", join(lab.folder, "empty-store")];
  succeeded(await lab.garboard("adopt", "-f", file, "--yes", ...state));
  const applied = await lab.garboard("apply", "-f", file, "--yes", ...state);
  expect(succeeded(applied) + applied.stderr).toContain(`${ENCRYPTION} has its new content already`);
  expect((await lab.garboard("plan", "-f", file, ...state)).stdout).toBe("own: no changes\n");
  expect(await lab.sh("cp-1", 'cat "$1"', ENCRYPTION)).toBe(stringify(config));
  for (const name of ["early", "late"]) expect((await lab.get("secret", name)).data).toEqual({ a: btoa("b") });
});
