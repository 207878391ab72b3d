import { z } from "zod";

export type JsonSchema = z.core.JSONSchema.JSONSchema;

export function jsonSchemaOf(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, {
    io: "input",
    override({ zodSchema, jsonSchema }) {
      const { def } = zodSchema._zod;
      // An editor reads `name: 1001` as a number; garboard keeps the text.
      if (def.type === "string") Object.assign(jsonSchema, { type: ["string", "number", "boolean"] });
      if (def.type === "default") jsonSchema.default = def.defaultValue;
    },
  });
}

/** Follows references and unions to every shape that a value may have. */
export function shapesOf(schema: JsonSchema | boolean | undefined, root: JsonSchema): JsonSchema[] {
  if (typeof schema !== "object") return [];
  if (schema.$ref) return shapesOf(root.$defs?.[schema.$ref.replace("#/$defs/", "")], root);
  return schema.anyOf?.flatMap((option) => shapesOf(option, root)) ?? [schema];
}

/** The keys that the map at `path` accepts. */
export function keysAt(path: readonly PropertyKey[], root: JsonSchema): string[] {
  const child = (shape: JsonSchema, key: PropertyKey): JsonSchema[] =>
    shapesOf(
      typeof key === "number"
        ? [shape.items].flat()[0]
        : (shape.properties?.[String(key)] ?? shape.additionalProperties),
      root,
    );
  return path
    .reduce<JsonSchema[]>((shapes, key) => shapes.flatMap((shape) => child(shape, key)), [root])
    .flatMap((shape) => Object.keys(shape.properties ?? {}));
}
