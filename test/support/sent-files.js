/** The texts of the files that a plan writes on a node, by path. */
export async function filesSent({ steps }, node) {
  let archive;
  const perform = async (_, { input }) => {
    [archive] = input;
  };
  await steps.find(({ id }) => id === `${node}/files`).run({ perform });
  const entries = {};
  for (let at = 0; archive[at]; ) {
    const field = (start, length) => archive.toString("utf8", at + start, at + start + length);
    const size = Number.parseInt(field(124, 12), 8);
    entries[field(0, 100).replaceAll("\0", "")] = field(512, size);
    at += 512 * (1 + Math.ceil(size / 512));
  }
  const listed = [...entries.list.matchAll(/^(\S+) \d+ \S+ (.*)$/gm)].filter(([, digest]) => digest in entries);
  return Object.fromEntries(listed.map(([, digest, path]) => [path, entries[digest]]));
}
