import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { start, succeeded } from "./run.js";
import { KUBECTL } from "./setup.js";

/** Grants `view` in the namespace default. Resolves to a function that lists pods with the kubeconfig. */
export async function grantView(lab, cluster, user) {
  const path = join(lab.folder, `${user}.kubeconfig`);
  const flags = ["--user", user, "--role", "view", "--namespace", "default"];
  await writeFile(path, succeeded(await lab.garboard("access", "grant", cluster, ...flags)), { mode: 0o600 });
  return (namespace = "default") => listPods(lab, namespace, "--kubeconfig", path);
}

/** Resolves to "allowed", "Forbidden", or whatever else kubectl says. */
export async function listPods(lab, namespace, ...flags) {
  const command = [KUBECTL, ...flags, "get", "--raw", `/api/v1/namespaces/${namespace}/pods?limit=1`];
  const { status, stderr } = await start(lab.network.inside(...command)).done;
  return status === 0 ? "allowed" : (/Forbidden/.exec(stderr)?.[0] ?? stderr);
}

/**
 * Call it before a backup is taken. It resolves to `revoke`, for after the backup, and to `checkRestored`, for after
 * that backup has been restored.
 */
export async function checkAccess(lab, cluster) {
  const leaver = await grantView(lab, cluster, "leaver");
  expect(await Promise.all([leaver(), leaver("kube-system")])).toEqual(["allowed", "Forbidden"]);
  let newcomer;
  return {
    async revoke() {
      succeeded(await lab.garboard("access", "revoke", cluster, "--user", "leaver"));
      expect(await leaver()).toBe("Forbidden");
      newcomer = await grantView(lab, cluster, "newcomer");
    },
    async checkRestored() {
      expect(await Promise.all([leaver(), newcomer()])).toEqual(["Forbidden", "allowed"]);
    },
  };
}
