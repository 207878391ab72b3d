// The small program in user data, which fetches the real one from the cluster. Arguments: the bundle, and where to write.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ENROLMENT, type Enrolment, PROGRAM } from "../enrol/enrolment.ts";
import { presentToken } from "../enrol/machine/access.ts";
import { toProblem } from "../errors.ts";

async function fetchProgram([folder = "", out = ""]: string[]): Promise<void> {
  const { access } = JSON.parse(await readFile(join(folder, ENROLMENT), "utf8")) as Enrolment;
  const { withheld } = await presentToken(access, new AbortController().signal);
  await writeFile(out, withheld[PROGRAM] ?? "");
}

fetchProgram(process.argv.slice(2)).then(
  () => process.exit(0),
  (error: unknown) => {
    const { message, hint } = toProblem(error);
    process.stderr.write(`error: ${message}\n${hint ? `  hint: ${hint}\n` : ""}`);
    process.exit(1);
  },
);
