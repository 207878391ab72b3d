import {
  type ClusterInput,
  clusterConfiguration,
  kubeletConfiguration,
  kubeProxyConfiguration,
} from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import { sha256 } from "../../os/files.ts";
import type { SystemObject } from "../observe/world.ts";
import { accessObjects } from "./access.ts";

/** For each system object, the digest of all that shapes it, or undefined if the user has turned it off. */
export function wantedSystemObjects(input: ClusterInput): Record<SystemObject, string | undefined> {
  const config = clusterConfiguration(input);
  const digest = (...settings: unknown[]): string => sha256(JSON.stringify(settings)).slice(0, 16);
  const addon = (key: string, settings: unknown): string | undefined =>
    dig(config, key, "disabled") ? undefined : digest(config.kubernetesVersion, config.imageRepository, settings);
  return {
    access: digest(accessObjects(input.cluster)),
    // kubeadm's bootstrap-token phase gains RBAC objects from release to release, so an upgrade must run it again.
    joining: digest(config.controlPlaneEndpoint, config.kubernetesVersion),
    config: digest(config, kubeletConfiguration(input)),
    "kube-proxy": addon("proxy", kubeProxyConfiguration(input)),
    coredns: addon("dns", config.dns),
  };
}
