import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { isRecord } from "../os/data.ts";
import { memoizeByIdentity } from "../os/memoize.ts";

// A parsed spec holds the defaults of the release that parsed it. These take them out, or put today's in.

type Fields = Record<string, unknown>;

const defaultsOf = memoizeByIdentity(
  ({ shape }: z.ZodObject): Fields =>
    Object.fromEntries(
      Object.entries(shape).flatMap(([key, field]) =>
        field instanceof z.ZodDefault || field instanceof z.ZodPrefault ? [[key, field.parse(undefined)]] : [],
      ),
    ),
);

/** Rebuilds `value`, and passes each of its objects through `change`, with the defaults of that object's fields. */
function mapObjects(
  schema: z.core.$ZodType,
  value: unknown,
  change: (own: Fields, defaults: Fields) => Fields,
): unknown {
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault) {
    return mapObjects(schema.unwrap(), value, change);
  }
  if (schema instanceof z.ZodArray && Array.isArray(value)) {
    return value.map((item) => mapObjects(schema.element, item, change));
  }
  if (!isRecord(value)) return value;
  const mapFields = (schemaOf: (key: string) => z.core.$ZodType | undefined, fields: Fields): Fields =>
    Object.fromEntries(
      Object.entries(fields).map(([key, item]) => {
        const field = schemaOf(key);
        return [key, field ? mapObjects(field, item, change) : item];
      }),
    );
  if (schema instanceof z.ZodRecord) return mapFields(() => schema.valueType, value);
  const object = schema instanceof z.ZodUnion ? schema.options.find((one) => one instanceof z.ZodObject) : schema;
  if (!(object instanceof z.ZodObject)) return value;
  const fieldOf = (key: string): z.core.$ZodType | undefined =>
    Object.hasOwn(object.shape, key) ? object.shape[key] : undefined;
  return mapFields(fieldOf, change(value, defaultsOf(object)));
}

/** What is left when every field that has its default is taken out. A field that a later release adds leaves no trace. */
export function withoutDefaults<T>(schema: z.ZodType, value: T): Partial<T> {
  const isChosen = (item: unknown, usual: unknown): boolean => item !== undefined && !isDeepStrictEqual(item, usual);
  return mapObjects(schema, value, (own, defaults) =>
    Object.fromEntries(Object.entries(own).filter(([key, item]) => isChosen(item, defaults[key]))),
  ) as Partial<T>;
}

/** Gives a stored value the fields that have been added, with a default, since it was stored. */
export function withDefaults<T>(schema: z.ZodType, value: T): T {
  return mapObjects(schema, value, (own, defaults) => ({ ...own, ...defaults, ...own })) as T;
}
