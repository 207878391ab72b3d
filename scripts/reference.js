import { clusterJsonSchema } from "../dist/cluster-file/schema.js";
import { channelSchema } from "../dist/spec/channel.js";
import { federationSchema } from "../dist/spec/federation-schema.js";
import { jsonSchemaOf, shapesOf } from "../dist/spec/json-schema.js";
import { recipeSchema } from "../dist/spec/recipe.js";

const NAMES = { integer: "number", boolean: "true or false", object: "map" };

function typeOf(schema) {
  if (schema.$ref) return `[${schema.$ref.split("/").at(-1)}](#${schema.$ref.split("/").at(-1).toLowerCase()})`;
  if (schema.enum || schema.const) return (schema.enum ?? [schema.const]).map((value) => `\`${value}\``).join(", ");
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(", or ");
  if (schema.additionalProperties?.$ref) return `map of ${typeOf(schema.additionalProperties)}`;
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

function page(title, link, root) {
  const lines = [
    `# ${title}`,
    "",
    `\`npm run generate\` makes this page from the schema. ${link} has the rules that span fields.`,
    ...table(root),
    ...Object.entries(root.$defs).flatMap(([name, definition]) => [
      ...["", `## ${name}`, "", definition.description],
      ...table(shapesOf(definition, root).find((shape) => name !== "Secret" && name !== "Script" && shape.properties)),
    ]),
  ];
  return `${lines.join("\n")}\n`;
}

/** The files that are made from the schemas, by path. */
export function generatedFiles() {
  const schemas = {
    cluster: clusterJsonSchema(),
    image: jsonSchemaOf(recipeSchema),
    channel: jsonSchemaOf(channelSchema),
    federation: jsonSchemaOf(federationSchema),
  };
  const json = Object.entries(schemas).map(([name, root]) => [
    `schema/${name}.schema.json`,
    `${JSON.stringify(root, null, 2)}\n`,
  ]);
  return {
    ...Object.fromEntries(json),
    "docs/reference.md": page("Cluster file reference", "[The cluster file](cluster-file.md)", schemas.cluster),
    "docs/federation-reference.md": page("Federation reference", "[Federation](federation.md)", schemas.federation),
    "docs/recipe-reference.md": page("Recipe reference", "[Recipes](recipes.md)", schemas.image),
  };
}
