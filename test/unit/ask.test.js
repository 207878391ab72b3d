import { expect, test } from "vitest";
import { run } from "../support/run.js";

const ASK = new URL("../../dist/cli/ask.js", import.meta.url).href;
const CTRL_D = "\x04";

function answer(question, input, signal = "new AbortController().signal") {
  const script = `const { askOnTerminal } = await import(${JSON.stringify(ASK)});
    const answer = await askOnTerminal(${JSON.stringify(question)}, ${signal}).catch(({ name }) => name);
    console.log(JSON.stringify(answer));`;
  return run([process.execPath, "--input-type=module", "-e", script], { input }).then(JSON.parse);
}

test.each([
  ["confirm", `y\n${CTRL_D}`, true],
  ["confirm", `${CTRL_D}y\n`, false],
  ["secret", `open sesame\r${CTRL_D}`, "open sesame"],
])("a %s question that reads %j at once has the answer %j", async (type, input, expected) => {
  expect(await answer({ type, prompt: "?" }, input)).toBe(expected);
});

test("a question that is interrupted has no answer", async () => {
  expect(await answer({ type: "confirm", prompt: "?" }, "y\n", "AbortSignal.abort()")).toBe("AbortError");
});
