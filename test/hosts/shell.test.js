import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { loadCluster } from "../../dist/cluster-file/load.js";
import { SshPool } from "../../dist/host/ssh.js";
import { Secrets } from "../../dist/spec/secrets.js";
import { Lab } from "../support/lab.js";
import { UBUNTU_LIKE } from "../support/setup.js";

// Scripts that follow one another in one root shell, on a real sshd that allows a single session. The host has
// sudo-rs, which asks for a password, and uutils.

const lab = new Lab();
const { signal } = new AbortController();
const pool = new SshPool({ signal, secrets: new Secrets() });
let connection;

async function run(source, more = {}) {
  const lines = [];
  const result = await connection.run({ source, signal, expectsMore: true, onLine: (l) => lines.push(l), ...more });
  return { ...result, lines };
}
const shellId = async () => (await run("echo $$")).stdout;

beforeAll(async () => {
  await lab.up(["a"], { a: UBUNTU_LIKE });
  await lab.sh(
    "a",
    `echo ops:open-sesame | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops
    echo 'MaxSessions 1' >/etc/ssh/sshd_config.d/one.conf; systemctl restart ssh`,
  );
  const spec = { ssh: { sudoPassword: "open-sesame" }, groups: lab.groups(["a"], []) };
  const { cluster } = await loadCluster(await lab.file("t", spec));
  const [{ address, ssh }] = cluster.spec.groups[0].hosts;
  connection = pool.to({ address, ssh: { ...lab.network.ssh, ...ssh }, namespace: lab.network.namespace });
});
afterAll(async () => {
  await pool.close();
  await lab.down();
});

test.each([
  ["prints nothing", "true", { status: 0, stdout: "", lines: [] }],
  ["ends no line", "printf ü; printf oh >&2; exit 3", { status: 3, stdout: "ü", lines: ["oh"] }],
  ["ends as ssh would", "exit 255", { status: 255, stdout: "", lines: [] }],
  ["reads its input", "cat; id -u", { status: 0, stdout: "0\n", lines: [] }],
  ["prints much", "head -c 900000 /dev/zero | tr '\\0' x", { status: 0, stdout: "x".repeat(9e5), lines: [] }],
  ["is long", `# ${"é".repeat(2e5)}\necho end`, { status: 0, stdout: "end\n", lines: [] }],
  ["has a syntax error", "if (", { status: 2, stdout: "", lines: [expect.stringMatching(/syntax error/i)] }],
])("a script that %s leaves its shell to the next", async (_, source, expected) => {
  const before = await shellId();
  expect(await run(source)).toEqual(expected);
  expect(await shellId()).toBe(before);
});

test("nothing that one script sets reaches the next", async () => {
  const look = 'echo "$# $SECRET $PWD $(umask) $-"; flock -n /run/held true';
  const before = await run(look);
  await run("export SECRET=1; cd /etc; umask 777; set -eu; exec 9>/run/held; flock 9", { args: ["a", "b"] });
  expect(await run(look)).toEqual({ ...before, status: 0 });
});

test("a small input leaves the shell to the next script, whether it is read or not", async () => {
  const before = await shellId();
  const input = [Buffer.from("7\necho no"), Buffer.alloc(9e5, "x")];
  expect((await run("cat", { input })).stdout).toBe(input.join(""));
  expect(await run("exit 3", { input })).toEqual({ status: 3, stdout: "", lines: [] });
  expect((await run("cat", { input: [Buffer.alloc(0)] })).stdout).toBe("");
  expect(await shellId()).toBe(before);
});

test("a waiting shell takes a script that streams input or output, every byte of it", async () => {
  const before = await shellId();
  const input = Readable.from([Buffer.from("7\necho no")]);
  expect((await run("echo $$; cat", { input })).stdout).toBe(`${before}7\necho no`);
  const output = new PassThrough();
  const next = await shellId();
  await run("echo $$", { output });
  expect(await text(output.end())).toBe(next);
  expect(next).not.toBe(before);
});

test("a script that is called off takes its shell along", async () => {
  const before = await shellId();
  const stop = new AbortController();
  const onLine = () => stop.abort(new Error("called off"));
  await expect(run("echo >&2; while echo; do sleep 0.1; done", { signal: stop.signal, onLine })).rejects.toThrow(
    "called off",
  );
  await expect
    .poll(async () => (await lab.attempt("a", `test -d /proc/${before.trim()}`)).status, { timeout: 20_000 })
    .toBe(1);
  await expect.poll(shellId).toMatch(/^\d+\n$/);
});

test("a shell that dies under a script is a lost connection, and one that died waiting is replaced", async () => {
  await expect(run("kill -9 $$")).rejects.toMatchObject({ code: "unreachable", transient: true });
  const before = await shellId();
  await lab.sh("a", `kill -9 ${before}`);
  await expect.poll(shellId).not.toBe(before);
});
