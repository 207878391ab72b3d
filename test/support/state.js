import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { formatDocument } from "../../dist/state/document.js";

/** What a release of format 1 wrote. In prod/ is the state of a cluster with the nodes h1 and h6. Its keys open nothing. */
const FORMAT_1 = join(import.meta.dirname, "../fixtures/format-1");

export const oldFile = (name) => join(FORMAT_1, name);
export const oldDocument = (key) => JSON.parse(readFileSync(join(FORMAT_1, "prod", key), "utf8"));

export function copyOldState(folder) {
  cpSync(oldFile("prod"), join(folder, "prod"), { recursive: true });
  return folder;
}

/** The text of a document that a test has read and changed, with its checksum made anew. */
export const resealed = ({ format: _, checksum: __, ...content }) => formatDocument(content);
