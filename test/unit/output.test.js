import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { LiveDisplay } from "../../src/cli/live.ts";
import { newsFilter } from "../../src/cli/news.ts";
import { PlainLog } from "../../src/cli/plain-log.ts";
import { formatProblem, painter } from "../../src/cli/text.ts";
import { inBackground, together } from "../../src/os/parallel.ts";
import { attempt } from "../../src/os/process.ts";
import { withImageStore } from "../../src/reconcile/image-store.ts";
import { scratch } from "../support/files.js";

const step = (id, title) => ({ id, title, host: id.startsWith("cluster/") ? undefined : id.split("/")[0] });
const FILES = step("w-1/files", "write its files");
const COPIES = [step("w-1/copy/base", "copy base"), step("w-1/copy/kubelet", "copy kubelet")];
const JOIN = step("w-1/join", "join the cluster");
const DRAIN = step("w-1/drain", "drain the node");
const RECORD = step("cluster/record", "write the state");

describe("with a clock that the test moves", () => {
  beforeEach(() => vi.useFakeTimers());
  afterEach(() => vi.useRealTimers());
  const pass = (seconds) => vi.advanceTimersByTime(seconds * 1000);

  function pipe(steps, listsSteps = false) {
    const lines = [];
    const log = new PlainLog(
      (line) => lines.push(line),
      () => listsSteps,
    );
    log.beginRun(steps);
    return { lines, log, emit: (type, step, more) => log.step({ type: `step-${type}`, step, ...more }) };
  }

  test.each([
    [false, ["w-1: copy the image", "w-1: join the cluster", "w-1: done after 5.0s"]],
    [true, expect.objectContaining({ 0: "cluster: write the state", 19: "w-1: join the cluster: done in 1.0s" })],
  ])("a pipe gets a host's stages, or with every step listed (%s) all events", (listsSteps, expected) => {
    const steps = [RECORD, FILES, ...COPIES, JOIN];
    const { lines, log, emit } = pipe(steps, listsSteps);
    for (const one of steps) {
      emit("started", one);
      emit("waiting", one, { reason: "a moment" });
      emit("log", one, { line: "chatter" });
      pass(1);
      emit("done", one, { ms: 1000 });
    }
    log.endRun();
    expect(lines).toEqual(expected);
  });

  test("a wait is told of after ten seconds, when its reason changes, each minute, and when it ends", () => {
    const { lines, emit } = pipe([DRAIN, FILES]);
    emit("started", DRAIN);
    emit("waiting", DRAIN, { reason: "3 pods" });
    pass(15);
    emit("waiting", DRAIN, { reason: "the disruption budget of default/web" });
    pass(70);
    emit("done", DRAIN, { ms: 85_000 });
    pass(100);
    expect(lines).toEqual([
      "w-1: drain the node",
      "w-1: drain the node: waiting for 3 pods (10s)",
      "w-1: drain the node: waiting for the disruption budget of default/web (20s)",
      "w-1: drain the node: waiting for the disruption budget of default/web (1m20s)",
      "w-1: drain the node: done in 1m25s",
    ]);
  });

  test("of a host's slow steps one is told of at a time, and none while a question is open", () => {
    const { lines, log, emit } = pipe(COPIES);
    for (const copy of COPIES) emit("started", copy);
    emit("progress", COPIES[0], { bytes: 3e6, total: 9e6 });
    pass(19);
    log.isPaused = true;
    pass(60);
    expect(lines).toEqual(["w-1: copy the image", "w-1: copy base: 3 MB of 9 MB (10s)"]);
  });

  test("any step's retries and failure are shown, and what that cost each host", () => {
    const others = [step("w-2/join", "join the cluster"), step("w-2/ready", "become Ready")];
    const { lines, log, emit } = pipe([FILES, ...others]);
    emit("started", FILES);
    emit("retrying", FILES, { attempt: 1, reason: "the SSH connection was lost" });
    emit("failed", FILES, { ms: 1, problem: { message: "cannot connect" } });
    for (const one of others) emit("skipped", one, { because: FILES.id });
    pass(30);
    log.endRun();
    expect(lines).toEqual([
      "w-1: write its files: trying again: the SSH connection was lost",
      "w-1: write its files: failed: cannot connect",
      "w-2: 2 steps skipped, because w-1/files failed",
    ]);
  });

  test("a warning is said once, and so is a host that does not answer, unless its sshd is just starting", () => {
    const isNews = newsFilter(false);
    const warning = (message) => ({ type: "warning", problem: { message } });
    const waiting = (host, reason) => ({ type: "host-waiting", host, reason });
    const [refused, off] = [waiting("a", "port 22: Connection refused"), waiting("b", "No route to host")];
    const events = [warning("old"), warning("old"), warning("other"), refused, off];
    expect(events.filter(isNews)).toEqual([warning("old"), warning("other"), off]);
    pass(5);
    expect([...events, refused].filter(isNews)).toEqual([refused]);
  });

  test("a download has a line in a pipe only if it lasts", () => {
    const { lines, log } = pipe([]);
    for (const id of [1, 2]) log.progress({ id, task: `file ${id}`, isOver: false });
    pass(9);
    log.progress({ id: 1, task: "file 1", isOver: true });
    log.progress({ id: 2, task: "file 2", detail: "1 MB of 2 MB", isOver: false });
    pass(30);
    expect(lines).toEqual(["file 2: 1 MB of 2 MB (10s)"]);
  });

  test("on a terminal of 80 columns, a download's line keeps its file, its bar and its size", () => {
    let screen = "";
    const write = (text) => {
      screen += text;
    };
    const stream = { columns: 80, rows: 24, write };
    const display = new LiveDisplay(stream, painter(stream));
    const task = "https://github.com/containerd/containerd/releases/download/v2.3.7/containerd-linux-amd64.tar.gz";
    display.progress({ id: 1, task, detail: "20 MB of 40 MB", fraction: 0.5, isOver: false });
    pass(0.2);
    expect(screen).toContain("  0.2s  https://gith...tainerd-linux-amd64.tar.gz [======      ] 20 MB of 40 MB\n");
    display.progress({ id: 1, task, isOver: true });
    screen = "";
    pass(1);
    expect(screen).toBe("");
  });
});

test("on a terminal a warning breaks between words, and its hint, which may be copied, not at all", () => {
  const problem = { message: "one two three four five", hint: "run ssh-keygen -R 192.0.2.1 again." };
  expect(formatProblem("warning", problem, painter({ columns: 24 }))).toBe(
    `warning: one two three\n         four five\n  hint: ${problem.hint}`,
  );
});

test("a download reports its bytes and its end, and shows no password", async () => {
  const content = Buffer.alloc(3e6);
  const server = createServer((_, response) => response.end(content)).listen(0, "127.0.0.1");
  onTestFinished(() => server.close());
  await once(server, "listening");
  const reports = [];
  const digest = `sha256:${createHash("sha256").update(content).digest("hex")}`;
  await withImageStore({ home: scratch(), onProgress: (one) => reports.push(one) }, {}, (store) =>
    store.download(`http://me:s3cret@127.0.0.1:${server.address().port}/kubelet`, digest),
  );
  expect(reports.slice(-2)).toMatchObject([{ detail: "3 MB of 3 MB", fraction: 1, isOver: false }, { isOver: true }]);
  expect(reports[0].task).toMatch(/\/kubelet$/);
  expect(JSON.stringify(reports)).not.toContain("s3cret");
});

test("a failed build ends the work beside it, with that program's children, before its error is thrown", async () => {
  let [begin, outcome] = [];
  const begun = new Promise((resolve) => {
    begin = resolve;
  });
  // Its output closes only once the child has gone too.
  const extra = (signal) =>
    attempt(["sh", "-c", "sleep 600 & echo begun >&2; wait"], { signal, endsChildren: true, onStderr: begin }).catch(
      (error) => {
        outcome = error.name;
      },
    );
  const build = () => begun.then(() => Promise.reject(new Error("no route")));
  await expect(inBackground(extra, new AbortController().signal, build)).rejects.toThrow("no route");
  expect(outcome).toBe("AbortError");
});

test("work beside a build cannot fail it, and of two fetches the slower ends before the other's error is thrown", async () => {
  const failing = () => Promise.reject(new Error("no mirror"));
  expect(await inBackground(failing, new AbortController().signal, async () => "built")).toBe("built");
  const order = [];
  const slow = new Promise((resolve) => setImmediate(resolve)).then(() => order.push("slow"));
  await together(failing(), slow).catch(() => order.push("error"));
  expect(order).toEqual(["slow", "error"]);
});
