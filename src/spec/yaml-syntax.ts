import { Composer, CST, type ErrorCode, Lexer, LineCounter, type ParsedNode, Parser } from "yaml";
import type { Location, Problem } from "../errors.ts";
import { LIMITS, pastLimit, tooDeep, tooManyValues } from "./limits.ts";

// From text to syntax trees. The library's messages quote the file, which may hold passwords, so none is passed on.

const QUOTES = "put quotes around a value that has special characters.";

const FAULTS: Partial<Record<ErrorCode, [fault: string, hint: string]>> = {
  TAB_AS_INDENT: ["a tab is used to indent", "indent with spaces."],
  BAD_INDENT: [
    "the indentation is wrong, or a bracket is not closed",
    "line this up with the other entries of its list or map.",
  ],
  BLOCK_AS_IMPLICIT_KEY: [
    "a map or a list cannot start here",
    'check the indentation, and put quotes around a value that contains ": ".',
  ],
  MULTILINE_IMPLICIT_KEY: ["a key runs over several lines", "look for a missing colon, or a missing space after one."],
  MISSING_CHAR: ["something is missing", "look for an unclosed quote or bracket, or a missing space after a colon."],
  BAD_DQ_ESCAPE: ["a backslash starts an unknown escape", "put the value in single quotes, or double the backslash."],
  BAD_SCALAR_START: ["a value without quotes cannot start with this character", QUOTES],
  BLOCK_IN_FLOW: ["a map or a list inside brackets needs brackets too", QUOTES],
  TAG_RESOLVE_FAILED: ["tags are not supported", 'put quotes around a value that starts with "!".'],
  UNEXPECTED_TOKEN: ["this cannot stand here", `check the indentation, and ${QUOTES}`],
};

/** One document's tree takes about 700 bytes for each value. Only a file of manifests may have more than a cluster file. */
const MOST_VALUES_IN_DOCUMENT = 1_000_000;
/** Spaces, comments and punctuation are kept in memory too. */
const MOST_TOKENS_IN_DOCUMENT = 4_500_000;
/** Later syntax errors are usually caused by the first few. */
const MOST_ERRORS = 100;

const VALUE_STARTS = new Set<string | null>([
  ...["scalar", "single-quoted-scalar", "double-quoted-scalar", "alias", "flow-seq-start", "flow-map-start"],
]);
const ITEM_STARTS = new Set<string | null>(["comma", "seq-item-ind", "explicit-key-ind", "map-value-ind"]);

export class YamlSource {
  private readonly text: string;
  private readonly file: string;
  private readonly lines = new LineCounter();

  constructor(written: string, file: string) {
    // YAML counts a lone carriage return as a line break, and the library does not.
    this.text = written.replace(/\r(?!\n)/g, "\n");
    this.file = file;
  }

  readonly where = (offset: number): Location => {
    const { line, col } = this.lines.linePos(offset);
    return { file: this.file, line, column: col };
  };

  /** The tree of each well-formed document. What is wrong with the others is added to `problems`. */
  *trees(problems: Problem[], mostValues: number): Generator<ParsedNode> {
    let errors = 0;
    const report = (offset: number, code: ErrorCode): void => {
      if (errors++ < MOST_ERRORS) problems.push(this.explain(offset, code));
    };
    // The composer's own handler makes an Error, with a stack trace, for each of what may be millions.
    const onError = (at: number | number[] | CST.Token, code: ErrorCode, _: string, isWarning?: boolean): void => {
      if (!isWarning) report(typeof at === "number" ? at : Array.isArray(at) ? (at[0] ?? 0) : at.offset, code);
    };
    const composer = new Composer({ schema: "failsafe", uniqueKeys: false });
    Object.assign(composer, { onError });
    for (const token of this.tokens(mostValues)) {
      if (errors >= MOST_ERRORS) return;
      // Once the parser has lost its place, every word that follows is such an error.
      if (token.type === "error" && errors > 0) errors++;
      else if (token.type === "error") report(token.offset, "UNEXPECTED_TOKEN");
      if (!["document", "directive", "doc-end"].includes(token.type)) continue;
      const before = errors;
      if (token.type === "doc-end" && token.end?.some(({ type }) => !/^(space|comment|newline)$/.test(type)))
        report(token.offset, "UNEXPECTED_TOKEN");
      if (token.type === "doc-end") continue;
      for (const { contents } of [...composer.next(token), ...composer.end()]) {
        if (contents && errors === before) yield contents;
      }
    }
  }

  private explain(offset: number, code: ErrorCode): Problem {
    const at = this.where(offset);
    const start = this.lines.lineStarts[at.line - 1] ?? 0;
    const line = this.text.slice(start, Math.min(start + 10_000, this.lines.lineStarts[at.line] ?? Infinity));
    const [fault, usual = QUOTES] = FAULTS[code] ?? [];
    const message = `this is not valid YAML${fault ? `: ${fault}` : ""}`;
    if (line.startsWith("```")) return { message, at, hint: "remove the Markdown fence around the file." };
    const hasWideSpace = /(?! )\p{Zs}/u.test(line);
    const hint = hasWideSpace ? "this line has a no-break or wide space. Type a plain space instead." : usual;
    return { message, at, hint };
  }

  /** Counts as it reads, since a tree that is past a limit may not fit into memory. */
  private *tokens(mostValues: number): Generator<CST.Token> {
    const parser = new Parser(this.lines.addNewLine);
    this.lines.addNewLine(0);
    const most = Math.min(mostValues, MOST_VALUES_IN_DOCUMENT);
    let [values, items, tokens] = [0, 0, 0];
    let type: string | null = null;
    for (const lexeme of new Lexer().lex(this.text)) {
      for (const token of parser.next(lexeme)) {
        if (token.type === "document") [values, items, tokens] = [0, 0, 0];
        yield token;
      }
      // The lexer puts a SCALAR token before each scalar's text.
      type = type === "scalar" ? null : CST.tokenType(lexeme);
      if (VALUE_STARTS.has(type)) values++;
      if (ITEM_STARTS.has(type)) items++;
      if (parser.stack.length > LIMITS.depth) throw tooDeep(this.where(parser.offset));
      if (values > most || items > most) throw tooManyValues(most, this.where(parser.offset));
      if (type !== "scalar" && ++tokens > MOST_TOKENS_IN_DOCUMENT) {
        const message = `this document is longer than the limit of ${MOST_TOKENS_IN_DOCUMENT} words, marks and lines`;
        throw pastLimit(message, this.where(parser.offset), "split it into several documents.");
      }
    }
    yield* parser.end();
  }
}
