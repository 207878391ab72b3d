import { z } from "zod";
import * as field from "./fields.ts";

/** The Pod Security Standards, the most permissive first. */
export const LEVELS = ["privileged", "baseline", "restricted"] as const;
export type Level = (typeof LEVELS)[number];

const namespace = field.text(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "write a namespace's name.");

export const podSecurity = z.strictObject({
  enforce: z.enum(LEVELS).optional().describe("Pods that break this standard are refused. Default: `privileged`."),
  warn: z
    .enum(LEVELS)
    .optional()
    .describe("Pods that break this one get a warning. Default: `baseline`, or `enforce` if that is stricter."),
  exempt: z.array(namespace).optional().describe("Namespaces whose pods are not checked, besides `kube-system`."),
});
