// Writes the JSON Schema and the reference page.
import { writeFileSync } from "node:fs";
import { generatedFiles } from "./reference.js";

for (const [path, content] of Object.entries(generatedFiles())) writeFileSync(path, content);
