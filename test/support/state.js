import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { formatDocument } from "../../dist/state/document.js";

/** The state of a cluster prod with the nodes h1 and h6, as a release of format 1 wrote it. Its keys open nothing. */
const FORMAT_1 = join(import.meta.dirname, "../fixtures/format-1");

export const oldDocument = (key) => JSON.parse(readFileSync(join(FORMAT_1, "prod", key), "utf8"));

export function copyOldState(folder) {
  cpSync(FORMAT_1, folder, { recursive: true });
  return folder;
}

/** The text of a document that a test has read and changed, with its checksum made anew. */
export const resealed = ({ format: _, checksum: __, ...content }) => formatDocument(content);
