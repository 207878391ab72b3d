import { type ClusterInput, clusterConfiguration } from "../../node/kubeadm.ts";
import { dig } from "../../os/data.ts";
import type { ApiFacts } from "../observe/world.ts";

/** The tag of CoreDNS's image as it runs, and as it is to be. Each is undefined if it names no version. */
export function coreDnsTags(
  input: ClusterInput,
  { dnsImage }: ApiFacts,
): { running?: string | undefined; wanted?: string | undefined } {
  const [, running] = /:(v?\d+\.\d+\.\d+[^:/@]*)(@|$)/.exec(dnsImage ?? "") ?? [];
  const wanted = dig(clusterConfiguration(input), "dns", "imageTag");
  return { running, wanted: typeof wanted === "string" ? wanted : undefined };
}
