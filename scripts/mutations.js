// Finds ordering rules and step names in a source file, for mutate-order.js.
import { parseAst } from "rolldown/parseAst";

/** Functions that take any number of needs, with the index of the first. */
const VARIADIC = { hold: 0, until: 0, waitFor: 0, after: 1, add: 1 };
/** Functions that take needs at fixed places. */
const POSITIONAL = { next: [0, 1], gate: [2] };
/** Functions that take step names, with the index of the first. */
const NAMED = {
  ...{ clusterStep: 0, recordStep: 0, gate: 0, ofCluster: 0, clusterStepId: 0 },
  ...{ hostStep: 1, scriptStep: 1, delivery: 1, of: 1, nodeStepId: 1, isNodeStep: 1, isClusterStep: 1 },
};
/** Those of them that take several. */
const LOOKUPS = ["of", "ofCluster", "isNodeStep", "isClusterStep"];
/** The types of a list of needs. */
const NEEDS = /^: (Steps|Done)$/;
/** These implement the functions above. */
const PLUMBING = /\/(graph|node\/steps)\.ts$/;

class Source {
  edits = [];

  constructor(text, path) {
    this.text = text;
    this.path = path;
    this.nodes = [...descendants(parseAst(text, { lang: "ts" }))];
    this.calls = this.nodes.filter(({ type }) => type === "CallExpression");
  }

  textOf(node) {
    return node ? this.text.slice(node.start, node.end) : "";
  }

  describe(node) {
    const line = this.text.slice(0, node.start).split("\n").length;
    return { place: `${this.path}:${line}`, text: this.textOf(node).replace(/\s+/g, " ").slice(0, 100) };
  }

  /** Of two wrappings of one node, that with `isOuter` goes around the other. */
  wrap({ start, end }, before, after, isOuter = false) {
    const length = 2 * (end - start) + Number(isOuter);
    // Where edits meet, closings come before openings, and shorter ranges nest in longer ones.
    this.edits.push({ at: start, rank: 1e9 - length, text: before }, { at: end, rank: length, text: after });
  }

  edited() {
    const edits = this.edits.toSorted((a, b) => a.at - b.at || a.rank - b.rank);
    const pieces = edits.map(({ at, text }, i) => this.text.slice(edits[i - 1]?.at ?? 0, at) + text);
    return pieces.join("") + this.text.slice(edits.at(-1)?.at ?? 0);
  }
}

function* descendants(node) {
  if (node?.type) yield node;
  for (const child of Object.values(node ?? {})) if (typeof child === "object") yield* descendants(child);
}

const nameOf = ({ callee }) => callee.property?.name ?? callee.name;
const isText = (node) => node.type === "TemplateLiteral" || typeof node.value === "string";

function namesIn(call) {
  const name = nameOf(call);
  if (!Object.hasOwn(NAMED, name ?? "")) return [];
  return call.arguments.slice(NAMED[name], LOOKUPS.includes(name) ? undefined : NAMED[name] + 1).filter(isText);
}

/** Returns the source with a misspelt copy of each call that names a step, and adds each to `typos`. */
export function findStepNames(text, path, typos) {
  const source = new Source(text, path);
  for (const call of source.calls) {
    const copies = namesIn(call).map((name) => {
      const typo = `typo${typos.length}_`;
      typos.push({ ...source.describe(name), typo });
      return `void ${text.slice(call.start, name.start + 1)}${typo}${text.slice(name.start + 1, call.end)}, `;
    });
    if (copies.length > 0) source.wrap(call, `(${copies.join("")}`, ")");
  }
  return source.edited();
}

const HELPERS = `
const unless = (id, needs) => ([needs].flat(9).some(Boolean) && isOff(id) ? [] : needs);
const unlinked = (id, steps) => (isOff(id) ? steps.map((step) => step && { ...step, ownNeeds: step.needs }) : steps);
const relinked = (steps) => steps.map(({ ownNeeds, ...step }) => ({ ...step, needs: ownNeeds ?? step.needs }));
`;

/** Returns the source with a switch at each need, and adds what can be switched off to `mutants`. */
export function findOrderingRules(text, path, mutants) {
  if (PLUMBING.test(path)) return text;
  const source = new Source(text, path);
  const seen = new Set();
  const mutant = (kind, node, switches = [`${path} ${node.start} ${node.end}`]) => {
    mutants.push({ kind, switches, ...source.describe(node) });
    return switches[0];
  };

  /** `isListed`: it stands among arguments or elements. */
  const addSwitch = (node, isListed, helper = "unless") => {
    const id = mutant("need", node);
    const call = `${helper}(${JSON.stringify(id)}, `;
    if (node.type === "SpreadElement") source.wrap(node.argument, call, ")", true);
    else if (isListed) source.wrap(node, `...${call}[`, "])", true);
    else source.wrap(node, call, ")", true);
    return id;
  };

  /** Gives each need inside an expression a switch of its own. */
  const split = (node) => {
    if (!node || seen.has(node)) return;
    seen.add(node);
    if (node.type === "ArrayExpression") for (const element of node.elements) need(element, true);
    else if (node.type === "SpreadElement") split(node.argument);
    else if (node.type === "LogicalExpression") split(node.right);
    else if (node.callee?.object?.type === "ArrayExpression") split(node.callee.object);
    else if (node.type === "CallExpression" && namesIn(node).length > 1)
      for (const name of namesIn(node)) need(name, true);
    else if (node.type === "Identifier")
      split(source.nodes.findLast(({ id, init, end }) => init && id?.name === node.name && end < node.start)?.init);
  };
  const need = (node, isListed) => {
    split(node);
    return addSwitch(node, isListed);
  };

  for (const call of source.calls) {
    const [name, args] = [nameOf(call) ?? "", call.arguments];
    // The relay's `hold` is a step, not a rule.
    if (name === "hold" && call.callee.object.name !== "plan") continue;
    if (Object.hasOwn(VARIADIC, name)) {
      const switches = args.slice(VARIADIC[name]).map((arg) => need(arg, true));
      if (name !== "hold" && switches.length > 0) mutant("rule", call, switches);
    } else if (Object.hasOwn(POSITIONAL, name)) {
      mutant(
        "rule",
        call,
        POSITIONAL[name].map((i) => need(args[i], false)),
      );
    } else if (name === "inOrder") {
      const linked = args.filter((arg, i) => i > 0 || arg.type === "SpreadElement");
      mutant(
        "rule",
        call,
        linked.map((arg) => addSwitch(arg, true, "unlinked")),
      );
      source.wrap(call, "relinked(", ")");
    } else if (name === "last") {
      const method = `isOff(${JSON.stringify(mutant("rule", call))}) ? "add" : "last"`;
      source.wrap(call.callee.object, "({ last: (step) => ", `[${method}](step) })`);
    } else if (name === "isNodeStep" || name === "isClusterStep") {
      for (const one of namesIn(call)) need(one, true);
    }
  }

  const typedFields = source.nodes.filter(
    ({ key, typeAnnotation }) => key && NEEDS.test(source.textOf(typeAnnotation)),
  );
  const fields = ["follows", ...typedFields.map(({ key }) => key.name)];
  for (const node of source.nodes) {
    if (node.type === "Property" && fields.includes(node.key.name)) split(node.value);
    if (NEEDS.test(source.textOf(node.returnType)))
      for (const inner of descendants(node.body)) if (inner.type === "ReturnStatement") split(inner.argument);
    // A phase of a runbook, such as `orderJoins(plan)`.
    const call = node.type === "ExpressionStatement" && node.expression;
    if (call?.callee?.name && call.arguments[0]?.name === "plan")
      source.wrap(call, `isOff(${JSON.stringify(mutant("rule", call))}) || `, "");
  }
  return source.edited() + HELPERS;
}
