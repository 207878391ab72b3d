import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Ajv2020 } from "ajv/dist/2020.js";
import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
// The query makes it a copy of this file's own, whose commands it may change.
import { loadInitCommand, program } from "../../dist/cli/program.js?manual";
import { parseClusterFiles } from "../../dist/cluster-file/load.js";
import { makeAgeKey } from "../support/backups.js";
import { scratch } from "../support/files.js";
import {
  blocksOf,
  exchangesOf,
  linesMissing,
  PAGES,
  patched,
  proseOf,
  ROOT,
  sectionOf,
  textOf,
  WALKS,
} from "../support/manual.js";
import { Reader } from "../support/reader.js";
import { run } from "../support/run.js";

const WORDS_IN_AN_HOUR = 12_000;
const INDEX = textOf("docs/README.md");

const linksIn = (text) => [...proseOf(text).matchAll(/\]\(([^)\s]+)\)/g)].map(([, target]) => target);
const spansIn = (text) => [...proseOf(text).matchAll(/`([^`]+)`/g)].map(([, span]) => span.replace(/\s+/g, " "));

const GUIDES = ["Start", "Run in production", "Fix"].flatMap((heading) =>
  [...sectionOf(INDEX, heading).matchAll(/^\| \[.*?\]\((.*?)\)/gm)].map(([, name]) => `docs/${name}`),
);
const WALKED = Object.values(WALKS).flatMap((names) => names.map((name) => `docs/${name}.md`));

const guideOn = (page) => textOf(page).split(/^## Reference$/m)[0];

function commandsIn(text, ...languages) {
  return blocksOf(text)
    .filter(({ language }) => languages.includes(language))
    .flatMap(({ language, body }) =>
      language === "sh"
        ? body
            .replace(/ *\\\n */g, " ")
            .trim()
            .split("\n")
        : exchangesOf(body).map(({ command }) => command),
    );
}

describe("links", () => {
  const anchorsOf = (page) =>
    [...proseOf(textOf(page)).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

  function isBroken(path, anchor) {
    return !existsSync(join(ROOT, path)) || (anchor !== undefined && !anchorsOf(path).includes(anchor));
  }

  test("each leads to a file, and to a heading in it", () => {
    const broken = PAGES.flatMap((page) =>
      linksIn(textOf(page)).flatMap((target) => {
        const [path, anchor] = target.split("#");
        const isLocal = !/^https?:/.test(target);
        return isLocal && isBroken(path ? join(dirname(page), path) : page, anchor) ? `${page}: ${target}` : [];
      }),
    );
    expect(broken).toEqual([]);
  });

  test("so does each page that the code names", async () => {
    const folders = ["src", "assets", "schema", "examples", "scripts", "bench", "test"];
    const named = await run(["grep", "-rIohE", "(^|[^/])docs/[a-z-]+\\.md(#[a-z-]+)?", ...folders], { cwd: ROOT });
    const targets = named.match(/docs\/.*/g);
    expect(targets.filter((target) => isBroken(...target.split("#")))).toEqual([]);
  });

  test("the index has every page", () => {
    const listed = linksIn(INDEX).map((target) => join("docs", target));
    expect(PAGES.filter((page) => !page.endsWith("README.md") && !listed.includes(page))).toEqual([]);
  });
});

describe("command lines", async () => {
  await loadInitCommand();
  const everyCommand = (command) => [command, ...command.commands.flatMap(everyCommand)];
  for (const command of everyCommand(program)) {
    command.exitOverride().configureOutput({ writeOut() {}, writeErr() {} });
    if (command.commands.length === 0) command.action(() => {});
  }

  /** The arguments of each call of garboard in a line of shell. */
  function callsIn(line) {
    const words = line.match(/'[^']*'|"[^"]*"|\S+/g) ?? [];
    const text = words.map((word) => word.replace(/^['"].*/, "quoted")).join(" ");
    const calls = text.replace(/(^| )#.*/, "").matchAll(/(?:^|[(|;&] ?|npx |sudo )garboard ([^|;&>)]+)/g);
    return [...calls].map(([, call]) => call.trim().split(" "));
  }

  /** Prose may name a command without its required parts, and with capitals in the place of a value. */
  async function complaintAbout(args, isProse) {
    const INCOMPLETE = ["missingArgument", "missingMandatoryOptionValue", "optionMissingArgument", "help"];
    const { code = "", message } = await program.parseAsync(args, { from: "user" }).then(
      () => ({}),
      (error) => error,
    );
    const kind = code.replace("commander.", "");
    if (["", "helpDisplayed", "version"].includes(kind) || (kind === "help" && args[0] === "help")) return undefined;
    if (!isProse) return message;
    if (kind === "invalidArgument" && /'[A-Z]+' is invalid/.test(message)) return undefined;
    return INCOMPLETE.includes(kind) ? unknownFlag(args) : message;
  }

  function commandOf([word, ...rest], parent = program) {
    const command = parent.commands.find((one) => one.name() === word);
    return command ? commandOf(rest, command) : parent;
  }

  function unknownFlag(args) {
    const known = [commandOf(args), program].flatMap(({ options }) =>
      options.flatMap(({ short, long }) => [short, long]),
    );
    return args
      .slice(0, `${args},--`.split(",").indexOf("--"))
      .find((word) => /^-/.test(word) && !known.includes(word));
  }

  test("the parser takes every one in the manual", async () => {
    const complaints = [];
    let count = 0;
    for (const page of PAGES) {
      const text = textOf(page);
      const lines = [
        ...commandsIn(text, "sh", "text", "console").map((line) => [line]),
        ...spansIn(text).map((line) => [line, true]),
      ];
      for (const [line, isProse] of lines) {
        for (const args of callsIn(line)) {
          count++;
          const complaint = await complaintAbout(args, isProse);
          if (complaint) complaints.push(`${page}: ${line}: ${complaint}`);
        }
      }
    }
    expect(complaints).toEqual([]);
    expect(count).toBeGreaterThan(150);
  });

  test.each([
    ["statu prod", false],
    ["etcd backup prod", false],
    ["etcd backup --output-file x", true],
    ["certs rotate prod", true],
  ])("it would not take %j", async (line, isProse) => {
    expect(await complaintAbout(line.split(" "), isProse)).toBeTruthy();
  });

  test("the table of commands has each command, and only flags that it takes", () => {
    const rows = [...textOf("docs/commands.md").matchAll(/^\| (`[a-z].*?) \| /gm)].map(([, cell]) => spansIn(cell));
    const calls = rows.flat().map((span) => span.replace(/[[\]]|\.\.\./g, "").split(" "));
    expect(calls.filter((args) => unknownFlag(args))).toEqual([]);
    const named = calls.map(([word]) => word);
    const names = program.commands.map((command) => command.name());
    expect(names.filter((name) => !name.startsWith("__") && !named.includes(name))).toEqual([]);
  });
});

describe("files", () => {
  const SCHEMAS = { Cluster: "cluster", Image: "image", Channel: "channel", Federation: "federation" };
  const ajv = new Ajv2020({ strict: false, allErrors: true });
  const schemaOf = (kind) => JSON.parse(readFileSync(join(ROOT, `schema/${SCHEMAS[kind]}.schema.json`), "utf8"));
  const cluster = schemaOf("Cluster");
  const GROUP = { name: "control", role: "control-plane", hosts: ["192.0.2.11"] };

  /** Puts a part of a cluster file into a whole one. Undefined for what is no such part. */
  function completed(part) {
    const isWithin = (schema) => Object.keys(part).every((key) => key in schema.properties);
    if (Array.isArray(part)) return completed({ [part[0].role ? "groups" : "addons"]: part });
    if (part.kind) return part.apiVersion === "garboard/v1" ? part : undefined;
    if (part.metadata?.annotations) return undefined;
    if (isWithin(cluster.properties.spec)) return completed({ spec: part });
    if (isWithin(cluster.$defs.Group)) return completed({ groups: [{ ...GROUP, ...part }] });
    const base = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" } };
    const groups = (part.spec?.groups ?? [GROUP]).map((group) => ({ role: "worker", ...group }));
    return { ...base, ...part, spec: { ...part.spec, groups } };
  }

  test("every example fits its schema", async () => {
    const { recipient } = await makeAgeKey(scratch());
    const fits = Object.fromEntries(Object.keys(SCHEMAS).map((kind) => [kind, ajv.compile(schemaOf(kind))]));
    const examples = PAGES.flatMap((page) =>
      blocksOf(textOf(page))
        // The guides' named files are checked below, and one of them is wrong on purpose.
        .filter(({ language, file }) => language === "yaml" && !file)
        .flatMap(({ body }) => parseAllDocuments(body.replaceAll("age1…", recipient)))
        .map((document) => ({ page, errors: document.errors, whole: completed(document.toJS()) })),
    );
    const wrong = examples.flatMap(({ page, errors, whole }) => {
      const misfits = !whole || fits[whole.kind](whole) ? [] : fits[whole.kind].errors;
      return [...errors, ...misfits].map(({ instancePath, message }) => `${page}: ${instancePath} ${message}`);
    });
    expect(wrong).toEqual([]);
    expect(examples.filter(({ whole }) => whole).length).toBeGreaterThan(25);
  });

  test.each(["local", "production"])("each edit in the %s guides leaves a valid cluster file", async (walk) => {
    const reader = await new Reader(scratch()).install();
    reader.blanks = { "age1…": (await makeAgeKey(reader.folder)).recipient };
    const path = join(reader.folder, "cluster.yaml");
    let checked = 0;
    for (const name of WALKS[walk]) {
      await reader.follow(textOf(`docs/${name}.md`), async (exchange) => {
        if (/^garboard (init|validate) /.test(exchange.command)) return reader.check(exchange);
        if (!exchange.command.includes("-f cluster.yaml")) return;
        await parseClusterFiles([{ text: readFileSync(path, "utf8"), file: path }]);
        checked++;
      });
    }
    expect(checked).toBeGreaterThan(4);
  });
});

describe("the guides", () => {
  test("take an hour", () => {
    const words = GUIDES.map((page) => guideOn(page).split(/\s+/).length);
    expect(words.reduce((sum, count) => sum + count)).toBeLessThanOrEqual(WORDS_IN_AN_HOUR);
  });

  test.each(WALKED)("%s leads with a command and its output", (page) => {
    expect(GUIDES).toContain(page);
    const [opening, first] = textOf(page).split(/(?=```console)/);
    expect(opening.split(/\s+/).length).toBeLessThan(80);
    expect(exchangesOf(blocksOf(first)[0].body).flatMap(({ shown }) => shown)).not.toEqual([]);
  });

  test("never-run.md lists exactly those of their commands that the soak test does not take from them", () => {
    const followed = WALKED.flatMap((page) => commandsIn(textOf(page), "console"));
    const others = GUIDES.map(guideOn).flatMap((text) => [
      ...commandsIn(text, "sh", "text"),
      ...spansIn(text).filter((span) => /^(garboard|kubectl|journalctl|age-keygen) \S+ \S/.test(span)),
    ]);
    const section = sectionOf(textOf("docs/never-run.md"), "Commands in the guides");
    const listed = [...section.matchAll(/^\| (`.*?) \| /gm)].flatMap(([, cell]) => spansIn(cell));
    expect(new Set(listed)).toEqual(new Set(others.filter((command) => !followed.includes(command))));
  });

  test("shown output may differ in times and sizes, and in nothing else", () => {
    const output = "cp-1  copied 12 MB in 1m05s\netcd: 2 of 3 members healthy\nthe log is /a1/b.log\n";
    const [same, other] = [
      ["cp-1 copied 900 kB in 3.1s", "the log is …/b.log", "…"],
      ["cp-2 copied 12 MB in 1m05s", "etcd: 3 of 3 members healthy", "the log"],
    ];
    expect(linesMissing([...same, ...other], output)).toEqual(other);
  });

  test("an edit that fits no place, or several, is refused", () => {
    expect(patched("a: 1  # one\nb: 2\n", "-a: 1\n+a: 3\n b: 2\n")).toBe("a: 3\nb: 2\n");
    expect(() => patched("a: 1\n", "-a: 2\n")).toThrow("0 times");
    expect(() => patched("a: 1\nb: 2\na: 1\n", "-a: 1\n")).toThrow("2 times");
  });
});
