import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { GarboardError } from "../errors.ts";
import type { Question } from "../reconcile/types.ts";
import { printable } from "./text.ts";

function wording(question: Question): string {
  if (question.type === "secret") return question.prompt;
  if (question.type === "confirm") return `${question.prompt} [y/N]`;
  return `${question.host} is not a known host. Its key is ${question.fingerprint}. Trust it? [y/N]`;
}

/** Undefined at the end of input. */
async function readLine(words: string, hidden: boolean, signal: AbortSignal | undefined): Promise<string | undefined> {
  const prompt = `${printable(words)} `;
  const output = hidden ? new Writable({ write: (_chunk, _encoding, done) => done() }) : process.stderr;
  const terminal = createInterface({ input: process.stdin, output, terminal: true, signal });
  // While it reads a line, the terminal sends no signal for Ctrl-C.
  terminal.on("SIGINT", () => process.kill(process.pid, "SIGINT"));
  if (hidden) process.stderr.write(prompt);
  try {
    // An answer and the end of input can arrive in one read, and the first of them counts.
    const answer = await new Promise<string | undefined>((resolve) => {
      terminal.once("close", () => resolve(undefined));
      terminal.question(prompt, resolve);
    });
    signal?.throwIfAborted();
    return answer;
  } finally {
    terminal.close();
    if (hidden) process.stderr.write("\n");
  }
}

/** Asks on the terminal. What is typed for a secret is not shown. */
export async function askOnTerminal(question: Question, signal: AbortSignal): Promise<string | boolean> {
  const hidden = question.type === "secret";
  const answer = (await readLine(wording(question), hidden, signal)) ?? "";
  return hidden ? answer : /^y(es)?$/i.test(answer.trim());
}

/** Asks until the answer is right. An empty one stands for the `usual`. */
export async function askForText(
  prompt: string,
  usual = "",
  isRight: (answer: string) => boolean = () => true,
  signal?: AbortSignal,
): Promise<string> {
  for (;;) {
    const typed = await readLine(`${prompt}${usual && ` [${usual}]`}:`, false, signal);
    if (typed === undefined) throw new GarboardError("declined", "no answer was given; nothing was changed");
    const answer = typed.trim() || usual;
    if (isRight(answer)) return answer;
  }
}
