export type { MemberReport } from "../../federation/placement.ts";
export type { Federation } from "../../spec/federation-schema.ts";
export {
  applyFederation,
  type FederationApplyOptions,
  type FederationPlanOptions,
  planFederation,
} from "./apply.ts";
export { deleteFederation, type FederationDeleteOptions } from "./delete.ts";
export { type ControllerImageResult, saveControllerImage } from "./image.ts";
export { federationKubeconfig } from "./kubeconfig.ts";
export {
  type FederatedClusterStatus,
  type FederationStatus,
  type FederationSummary,
  federationStatus,
  listFederations,
} from "./status.ts";
export { validateFederation } from "./validate.ts";
