export { type AddonFacts, observeAddons as surveyAddons } from "./observe.ts";
