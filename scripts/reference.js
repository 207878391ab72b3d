import { clusterJsonSchema, shapesOf } from "../dist/spec/json-schema.js";

const NAMES = { integer: "number", boolean: "true or false", object: "map" };

function typeOf(schema) {
  if (schema.$ref) return `[${schema.$ref.split("/").at(-1)}](#${schema.$ref.split("/").at(-1).toLowerCase()})`;
  if (schema.enum || schema.const) return (schema.enum ?? [schema.const]).map((value) => `\`${value}\``).join(", ");
  if (schema.type === "array") return `list of ${typeOf(schema.items)}`;
  return NAMES[schema.type] ?? "text";
}

function rows(schema, prefix = "") {
  return Object.entries(schema.properties ?? {}).flatMap(([key, field]) => {
    if (field.properties) return rows(field, `${prefix}${key}.`);
    const hasDefault = field.default !== undefined && typeof field.default !== "object";
    const otherwise = schema.required?.includes(key) ? "required" : hasDefault ? `\`${field.default}\`` : "";
    return `| \`${prefix}${key}\` | ${typeOf(field)} | ${otherwise} | ${field.description} |`;
  });
}

function table(schema) {
  return schema ? ["", "| Field | Type | Default | Meaning |", "|---|---|---|---|", ...rows(schema)] : [];
}

/** The files that are made from the schema, by path. */
export function generatedFiles() {
  const root = clusterJsonSchema();
  const page = [
    "# Cluster file reference",
    "",
    "`npm run generate` makes this page from the schema. [The cluster file](cluster-file.md) has the rules that span fields.",
    ...table(root),
    ...Object.entries(root.$defs).flatMap(([name, definition]) => [
      ...["", `## ${name}`, "", definition.description],
      ...table(shapesOf(definition, root).find((shape) => name !== "Secret" && name !== "Script" && shape.properties)),
    ]),
  ];
  return {
    "schema/cluster.schema.json": `${JSON.stringify(root, null, 2)}\n`,
    "docs/reference.md": `${page.join("\n")}\n`,
  };
}
