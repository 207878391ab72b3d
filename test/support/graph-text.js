// A plan's graph as text: one step a line, with the steps that it waits for.

/** For each step, all that has certainly succeeded when it starts. A gate that needs only some promises none. */
export function ancestorsOf(steps) {
  const byId = new Map(steps.map((step) => [step.id, step]));
  const found = new Map();
  const visit = (id) => {
    if (found.get(id) === null) throw new Error(`${id} waits for itself`);
    if (!byId.has(id)) throw new Error(`${id} is needed, and is not in the plan`);
    if (found.has(id)) return found.get(id);
    found.set(id, null);
    const { needs, enough = needs.length } = byId.get(id);
    const all = needs.flatMap((need) => [need, ...visit(need)]);
    found.set(id, new Set(enough < needs.length ? [] : all));
    return found.get(id);
  };
  for (const { id } of steps) visit(id);
  return found;
}

/**
 * A need that another implies is left out, so the text changes exactly when the order does.
 * `only` is a pattern for the ids whose lines are shown.
 */
export function graphText(steps, only = /./) {
  const ancestors = ancestorsOf(steps);
  const owners = new Set(steps.map(({ id }) => id.split("/")[0]));
  const blocks = new Map();
  for (const owner of [...owners].sort()) {
    const local = (id) => (id.startsWith(`${owner}/`) ? id.slice(owner.length + 1) : id);
    const list = (ids) => [...new Set(ids)].map(local).sort().join(", ");
    const lines = steps
      .filter(({ id }) => id.startsWith(`${owner}/`) && only.test(id))
      .map(({ id, needs, enough = needs.length, follows = [] }) => {
        const direct = needs.filter((need) => !needs.some((other) => ancestors.get(other).has(need)));
        const waits = enough < needs.length ? `any ${enough} of ${list(needs)}` : list(direct);
        const text = [waits && `<- ${waits}`, follows.length > 0 && `(follows ${list(follows)})`].filter(Boolean);
        return `  ${local(id).padEnd(27)} ${text.join(" ")}`.trimEnd();
      })
      .join("\n");
    if (lines) blocks.set(lines, [...(blocks.get(lines) ?? []), owner]);
  }
  return [...blocks].map(([lines, names]) => `${names.join(", ")}\n${lines}\n`).join("\n");
}
