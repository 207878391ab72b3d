export { wantedSystemObjects } from "../system-objects/digests.ts";
export * from "../system-objects/paths.ts";
export { installSystemObject as installPart } from "../system-objects/steps.ts";
