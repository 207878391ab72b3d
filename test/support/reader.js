import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { blocksOf, exchangesOf, linesMissing, patched, ROOT } from "./manual.js";
import { CLI, start } from "./run.js";

const ASKS = /^garboard (apply -f|delete|reboot|etcd restore) /;
const TWO_IS_AN_ANSWER = /^garboard (plan|diagnose) /;

/** Does what a guide says, in a folder that has the checkout's examples. */
export class Reader {
  env = {};
  /** What a reader would replace in the guides' files, and by what. */
  blanks = {};
  #exports = [];

  /** `inside` wraps each command line, as to enter a lab's network. */
  constructor(folder, inside = (...command) => command) {
    this.folder = folder;
    this.inside = inside;
  }

  async install(programs = {}) {
    await mkdir(join(this.folder, "bin"));
    for (const [name, path] of Object.entries({ garboard: CLI, ...programs }))
      await symlink(path, join(this.folder, "bin", name));
    await symlink(join(ROOT, "examples"), join(this.folder, "examples"));
    return this;
  }

  /** Resolves to the status, and to both streams as one. `--yes` stands for the answer at a terminal. */
  async type(command) {
    if (command.startsWith("export ")) this.#exports.push(command);
    const script = ["exec 2>&1", ...this.#exports, ASKS.test(command) ? `${command} --yes` : command].join("\n");
    const env = {
      PATH: `${join(this.folder, "bin")}:${process.env.PATH}`,
      GARBOARD_HOME: join(this.folder, "home"),
      KUBECONFIG: join(this.folder, "kubeconfig"),
      KUBECACHEDIR: join(this.folder, "kubectl"),
      SSH_AUTH_SOCK: "",
      no_proxy: "*",
      ...this.env,
    };
    const { status, stdout } = await start(this.inside("sh", "-c", script), { env, cwd: this.folder }).done;
    return { status, output: stdout };
  }

  /** Writes the files, makes the edits and hands each command to `act`, in the order of the text. */
  async follow(text, act = (exchange) => this.check(exchange)) {
    for (const { language, file, body } of blocksOf(text)) {
      if (file) await this.#save(file, body);
      if (language === "diff")
        await this.#save("cluster.yaml", patched(await readFile(join(this.folder, "cluster.yaml"), "utf8"), body));
      if (language === "console") for (const exchange of exchangesOf(body)) await act(exchange);
    }
  }

  /** The command must end as the page implies, and print the lines that it shows. */
  async check({ command, shown }) {
    let result = await this.type(command);
    // A Service or an Ingress needs a moment to find a new pod.
    for (let tries = 0; command.startsWith("curl ") && result.status !== 0 && tries < 20; tries++) {
      await sleep(1000);
      result = await this.type(command);
    }
    const { status, output } = result;
    console.log(`$ ${command}\n${output}[status ${status}]`);
    const isRefusal = shown.some((line) => line.startsWith("error: "));
    expect.soft(TWO_IS_AN_ANSWER.test(command) ? [0, 2] : [isRefusal ? 1 : 0], command).toContain(status);
    expect.soft(linesMissing(shown, output), command).toEqual([]);
  }

  #save(name, text) {
    const filled = Object.entries(this.blanks).reduce((sofar, [from, to]) => sofar.replaceAll(from, to), text);
    return writeFile(join(this.folder, name), filled);
  }
}
