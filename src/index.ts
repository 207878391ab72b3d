export type { ControlFinding, ControlResult } from "./audit/judge.ts";
export { type ClusterWithProviders as Cluster, clusterJsonSchema } from "./cluster-file/schema.ts";
export type { Change } from "./engine/change.ts";
export type { StepEvent, StepInfo } from "./engine/step.ts";
export { type ErrorCode, GarboardError, type Location, type Problem } from "./errors.ts";
export type { SbomFormat } from "./image/sbom.ts";
export type { Kubeconfig } from "./kube/kubeconfig.ts";
export {
  type Grant,
  type Granted,
  type GrantOptions,
  grantAccess,
  listAccess,
  type RevokeOptions,
  type RevokeResult,
  revokeAccess,
} from "./operations/access.ts";
export { type AdoptResult, adopt } from "./operations/adopt.ts";
export { type ApplyOptions, type ApplyResult, apply, type PlanOptions, plan } from "./operations/apply.ts";
export { type AuditOptions, type AuditResult, audit } from "./operations/audit.ts";
export {
  type BackupList,
  type DraftFromBackupOptions,
  draftFromBackup,
  type ListBackupsOptions,
  type ListedBackup,
  listBackups,
} from "./operations/backups.ts";
export { type BuildImageOptions, type BuildImageResult, buildImage } from "./operations/build.ts";
export {
  type BundleContents,
  type BundleOptions,
  type BundleResult,
  createBundle,
  expelNode,
  inspectBundle,
  listBundles,
  revokeBundle,
  type Ticket,
} from "./operations/bundle.ts";
export {
  type CertificateList,
  listCertificates,
  type RenewOptions,
  type RotateOptions,
  type RotateResult,
  renewCertificates,
  rotateCa,
} from "./operations/certificates.ts";
export { type DeleteOptions, type DeleteResult, deleteCluster } from "./operations/delete.ts";
export { type DiagnoseOptions, type Diagnosis, diagnose } from "./operations/diagnose.ts";
export { type AdoptionDraft, type DraftAdoptionOptions, draftAdoption } from "./operations/draft-adoption.ts";
export {
  type BackupOptions,
  type BackupResult,
  backupEtcd,
  type RestoreOptions,
  restoreEtcd,
} from "./operations/etcd.ts";
export * from "./operations/federation/index.ts";
export {
  diffRevision,
  type HistoryOptions,
  history,
  type Revision,
  type RevisionDiff,
  showRevision,
} from "./operations/history.ts";
export {
  type ImageDetails,
  type ImageOptions,
  type ImageSummary,
  imageSbom,
  inspectImage,
  listImages,
  loadImage,
  pullImage,
  pushImage,
  removeImages,
  saveImage,
} from "./operations/image.ts";
export { type ImportOptions, type ImportResult, importCluster } from "./operations/import.ts";
export { type InitOptions, type InitResult, init } from "./operations/init.ts";
export { type RotateKeysOptions, type RotateKeysResult, rotateKeys } from "./operations/keys.ts";
export {
  type ClusterKubeconfigOptions,
  type KubeconfigOptions,
  type KubeconfigResult,
  kubeconfig,
} from "./operations/kubeconfig.ts";
export { type RebootOptions, type RebootResult, reboot } from "./operations/reboot.ts";
export { type RefreshOptions, type RefreshResult, refreshState } from "./operations/refresh.ts";
export { eraseTwins, type RehearseOptions, rehearse } from "./operations/rehearse.ts";
export {
  type ExecOptions,
  type ExecResult,
  exec,
  type HostOutcome,
  type OutputLine,
  type SshOptions,
  ssh,
} from "./operations/remote.ts";
export { withReport } from "./operations/report.ts";
export { type ApplyPlanOptions, applyPlan, type SavePlanOptions, savePlan } from "./operations/saved-plan.ts";
export type { Selection } from "./operations/selection.ts";
export {
  type CopyOptions,
  type CopyResult,
  copyState,
  type UnlockOptions,
  type UnlockResult,
  unlockState,
} from "./operations/state.ts";
export { type ClusterStatus, type ClusterSummary, list, type NodeStatus, status } from "./operations/status.ts";
export { type FileOptions, validate } from "./operations/validate.ts";
export type { Progress } from "./os/progress.ts";
export { planGraph } from "./pictures/graph.ts";
export type { NetworkOptions } from "./reconcile/image-store.ts";
export type { Event, Options, Plan, Question } from "./reconcile/types.ts";
export type { Rehearsal, RehearsalFault } from "./rehearsal/result.ts";
export type { Files } from "./spec/file-list.ts";
export type { Cause, Finding } from "./support/evidence.ts";
export type { CertificateExpiry } from "./support/expiry.ts";
