import { createInterface } from "node:readline/promises";
import { Writable } from "node:stream";
import type { Question } from "../operations/types.ts";
import { printable } from "./text.ts";

function wording(question: Question): string {
  if (question.type === "secret") return question.prompt;
  if (question.type === "confirm") return `${question.prompt} [y/N]`;
  return `${question.host} is not a known host. Its key is ${question.fingerprint}. Trust it? [y/N]`;
}

/** Asks on the terminal. What is typed for a secret is not shown. */
export async function askOnTerminal(question: Question, signal: AbortSignal): Promise<string | boolean> {
  const hidden = question.type === "secret";
  const prompt = `${printable(wording(question))} `;
  const output = hidden ? new Writable({ write: (_chunk, _encoding, done) => done() }) : process.stderr;
  const terminal = createInterface({ input: process.stdin, output, terminal: true });
  // While it reads a line, the terminal sends no signal for Ctrl-C.
  terminal.on("SIGINT", () => process.kill(process.pid, "SIGINT"));
  if (hidden) process.stderr.write(prompt);
  try {
    const endOfInput = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
    const answer = await Promise.race([terminal.question(prompt, { signal }).catch(() => ""), endOfInput]);
    signal.throwIfAborted();
    return hidden ? answer : /^y(es)?$/i.test(answer.trim());
  } finally {
    terminal.close();
    if (hidden) process.stderr.write("\n");
  }
}
