import { DOCKER_HUB } from "../spec/reference.ts";
import { ANY_REGISTRY, type Mirror, parseMirror, type RegistrySettings } from "../spec/sources.ts";

// Which hosts serve a registry's images. garboard and the nodes' containerd follow the same rules.

export function dialledHost(host: string): string {
  return host === DOCKER_HUB ? "registry-1.docker.io" : host;
}

/** The registry itself, in a mirror's form. */
export function original(host: string): Mirror {
  return { origin: `https://${dialledHost(host)}`, host, prefix: "" };
}

/** A registry's own mirrors, or else those of "*". A host that is a mirror itself does not get the latter. */
export function mirrorsOf(registries: Record<string, RegistrySettings> | undefined, host: string): Mirror[] {
  const listed = (name: string): Mirror[] | undefined =>
    registries?.[name]?.mirrors?.flatMap((text) => parseMirror(text) ?? []);
  const isMirror = Object.keys(registries ?? {}).some((name) => listed(name)?.some((one) => one.host === host));
  return listed(host) ?? (isMirror ? [] : (listed(ANY_REGISTRY) ?? []));
}

export function originOf({ origin }: Mirror, plainHttp: boolean | undefined): string {
  return plainHttp ? origin.replace("https:", "http:") : origin;
}
