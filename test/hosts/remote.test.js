import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { loadCluster } from "../../dist/cluster-file/load.js";
import { openStore } from "../../dist/reconcile/store.js";
import { newRecord, State } from "../../dist/state/state.js";
import { Lab } from "../support/lab.js";
import { CLI, start, succeeded } from "../support/run.js";

// ssh and exec need only a state that names hosts, so these have no Kubernetes.

const lab = new Lab();
const exec = (...args) => lab.garboard("exec", "prod", ...args);

beforeAll(async () => {
  await lab.up(["cp-1", "w-1"]);
  await lab.sh("w-1", "echo ops:open-sesame | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops");
  const spec = { ssh: { sudoPassword: "open-sesame" }, groups: lab.groups(["cp-1"], ["w-1"]) };
  const { cluster } = await loadCluster(await lab.file("prod", spec));
  const hosts = cluster.spec.groups.map(({ name: group, role, hosts: [{ address, ssh }] }, i) => ({
    ...{ name: ["cp-1", "w-1"][i], group, role, machineId: "", nodeAddress: address },
    target: { address, ssh },
  }));
  const store = openStore({ state: join(lab.home, "state") });
  const lock = await store.lock("prod", "test");
  await new State(store, "prod").create({ ...newRecord(cluster, "1.34.3", "3.5.0"), hosts }, {});
  await lock.release();
});
afterAll(() => lab.down());

test("exec runs as root, and every argument stays the text that it was", async () => {
  const words = ["a b", "$(reboot)", "'", '"', "*", "", "-v", "ü"];
  const output = succeeded(
    await exec("--group", "workers", "--", "sh", "-c", 'id -u; printf "[%s]" "$@"', "sh", ...words),
  );
  expect(output).toBe(`w-1: 0\nw-1: ${words.map((word) => `[${word}]`).join("")}\n`);
  expect(await exec("grep", "-v", "x")).toMatchObject({ status: 1, stderr: expect.stringContaining("must follow --") });
});

test("one argument is a command line for root's shell, as with ssh", async () => {
  const onWorker = (...command) => exec("--node", "w-1", "--", ...command);
  expect(succeeded(await onWorker("ps ax | wc -l"))).toMatch(/^w-1: \d+\n$/);
  expect(await onWorker("A=1; echo $A {b,c} /et? $(id -u); exit 3")).toMatchObject({
    status: 1,
    stdout: "w-1: 1 b c /etc 0\n",
    stderr: expect.stringContaining("status 3"),
  });
  await lab.sh("w-1", "cp /bin/hostname '/opt/a program'");
  expect(succeeded(await onWorker("/opt/a program"))).toBe("w-1: w-1\n");
  expect((await onWorker("ps ax", "|", "wc")).stderr).toMatch(/ps ax: command not found.*one pair of quotes/);
});

test("exec keeps the streams apart, and a host that fails stops no other", async () => {
  const script = 'cat; hostname; echo oh >&2; [ "$(hostname)" = w-1 ] || exit 3';
  const { status, stdout } = await exec("-o", "json", "--at-once", "1", "--", "sh", "-c", script);
  expect(status).toBe(1);
  expect(JSON.parse(stdout).hosts).toEqual([
    { host: "cp-1", status: 3, stdout: "cp-1\n", stderr: "oh\n", truncated: false },
    { host: "w-1", status: 0, stdout: "w-1\n", stderr: "oh\n", truncated: false },
  ]);
  expect((await exec("--node", "w-1", "--", "nope")).stderr).toMatch(/error: w-1: it ended with status 127/);
});

test("Ctrl-C ends the command on the hosts too", async () => {
  const running = lab.start(["exec", "prod", "--node", "w-1", "--", "sleep 777 & echo begun >&2; wait"]);
  await running.until(/begun/);
  const sleeps = async () => (await lab.attempt("w-1", "pgrep -x sleep")).status === 0;
  await expect.poll(sleeps, { timeout: 10_000, interval: 100 }).toBe(true);
  running.child.kill("SIGINT");
  expect((await running.done).status).toBe(130);
  await expect.poll(sleeps, { timeout: 10_000, interval: 100 }).toBe(false);
});

test("ssh gives a terminal a shell, and passes the status on", async () => {
  const command = lab.network.inside("script", "-qec", `'${process.execPath}' '${CLI}' ssh prod w-1`, "/dev/null");
  const input = "echo $(id -un)@$(hostname) on $(tty); exit 7\n";
  const { status, stdout } = await start(command, { input, env: { GARBOARD_HOME: lab.home } }).done;
  expect([status, stdout]).toEqual([7, expect.stringContaining("ops@w-1 on /dev/pts/")]);
});

test("a host that is off, or a node that does not exist, is named", async () => {
  expect((await lab.garboard("ssh", "prod", "w-2")).stderr).toBe(
    'error: prod has no node "w-2"\n  hint: it has cp-1, w-1.\n',
  );
  await lab.powerOff("cp-1");
  const { status, stdout, stderr } = await exec("--", "hostname");
  expect([status, stdout, stderr]).toEqual([1, "w-1: w-1\n", expect.stringMatching(/^error: cp-1: cannot connect/)]);
});
