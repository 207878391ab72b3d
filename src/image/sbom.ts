import { randomUUID } from "node:crypto";
import { posix } from "node:path";
import { ownVersion } from "../os/version.ts";
import { showPlace } from "../spec/places.ts";
import { parseReference } from "../spec/reference.ts";
import type { Component } from "./format.ts";
import type { ClusterImage, Variant } from "./image.ts";

// A cluster image's components and container images, as SPDX 2.3 or CycloneDX 1.6.

export const SBOM_FORMATS = ["spdx", "cyclonedx"] as const;
export type SbomFormat = (typeof SBOM_FORMATS)[number];

/** What both formats say of one thing. The types are CycloneDX's, and in capitals SPDX's. */
interface Item {
  type: "application" | "container" | "file";
  name: string;
  version?: string | undefined;
  sha256?: string | undefined;
  purl?: string | undefined;
  url?: string | undefined;
  source?: string | undefined;
  parts?: Item[];
}

export function sbomOf(name: string, image: ClusterImage, format: SbomFormat): Record<string, unknown> {
  const parts = image.variants.map(
    (variant): Item => ({ type: "container", name: `${name} (${variant.architecture})`, parts: itemsOf(variant) }),
  );
  const root: Item = { type: "container", name, version: image.digest, sha256: hexOf(image.digest), parts };
  const created = new Date().toISOString().replace(/\.\d+Z/, "Z");
  return format === "spdx" ? spdx(root, created) : cycloneDx(root, created);
}

function itemsOf({ components, layers, architecture }: Variant): Item[] {
  const containers = layers.flatMap(({ container }) => container ?? []);
  const others = components.filter(({ digest }) => !containers.some((one) => one.digest === digest));
  return [
    ...others.map((component) => componentItem(component, architecture)),
    ...containers.map(({ reference, digest }): Item => {
      const { host, repository = reference, tag } = parseReference(reference) ?? {};
      const name = host ? `${host}/${repository}` : repository;
      const purl = purlOf("oci", posix.basename(repository), digest, { arch: architecture, repository_url: name, tag });
      return { type: "container", name, version: tag, sha256: hexOf(digest), purl };
    }),
  ];
}

/** The digest is that of the package or the download that it came in. */
function componentItem({ name, version, source, digest }: Component, arch: string): Item {
  const item = { name, version: version || undefined, sha256: hexOf(digest), source: showPlace(source) };
  // A file has the digest of its layer, which a reader would take for its own.
  if (name.startsWith("/")) return { ...item, type: "file", sha256: undefined };
  const debian = /^Debian (\d+)$/.exec(source)?.[1];
  const purl = debian
    ? purlOf("deb/debian", name, version, { arch, distro: `debian-${debian}` })
    : source === "conda-forge"
      ? purlOf("conda", name, version, { channel: source })
      : purlOf("generic", name, version, {});
  return { ...item, type: "application", purl, url: /^https?:\S+$/.test(item.source) ? item.source : undefined };
}

function purlOf(type: string, name: string, version: string, qualifiers: Record<string, string | undefined>): string {
  const query = Object.entries(qualifiers).flatMap(([key, value]) =>
    value ? `${key}=${encodeURIComponent(value)}` : [],
  );
  const at = version && `@${encodeURIComponent(version)}`;
  return `pkg:${type}/${encodeURIComponent(name)}${at}${query.length > 0 ? `?${query.join("&")}` : ""}`;
}

function hexOf(digest: string | undefined): string | undefined {
  return /^sha256:([0-9a-f]{64})$/.exec(digest ?? "")?.[1];
}

function spdx(root: Item, created: string): Record<string, unknown> {
  const packages: object[] = [];
  const relationships: object[] = [];
  const add = (item: Item, holder: string): void => {
    const SPDXID = `SPDXRef-Package-${packages.length}`;
    packages.push({
      SPDXID,
      name: item.name,
      versionInfo: item.version,
      primaryPackagePurpose: item.type.toUpperCase(),
      downloadLocation: item.url ?? "NOASSERTION",
      sourceInfo: item.source,
      filesAnalyzed: false,
      checksums: item.sha256 && [{ algorithm: "SHA256", checksumValue: item.sha256 }],
      externalRefs: item.purl && [
        { referenceCategory: "PACKAGE-MANAGER", referenceType: "purl", referenceLocator: item.purl },
      ],
    });
    const relationshipType = item === root ? "DESCRIBES" : "CONTAINS";
    relationships.push({ spdxElementId: holder, relationshipType, relatedSpdxElement: SPDXID });
    for (const part of item.parts ?? []) add(part, SPDXID);
  };
  add(root, "SPDXRef-DOCUMENT");
  return {
    spdxVersion: "SPDX-2.3",
    dataLicense: "CC0-1.0",
    SPDXID: "SPDXRef-DOCUMENT",
    name: root.name,
    documentNamespace: `https://spdx.org/spdxdocs/garboard-${randomUUID()}`,
    creationInfo: { created, creators: [`Tool: garboard-${ownVersion()}`] },
    packages,
    relationships,
  };
}

/** The components are one flat list, since many scanners do not look into nested ones. */
function cycloneDx(root: Item, timestamp: string): Record<string, unknown> {
  const components: object[] = [];
  const dependencies: object[] = [];
  const add = ({ type, name, version, sha256, purl, url, source, parts = [] }: Item): string => {
    const ref = `component-${components.length}`;
    components.push({
      "bom-ref": ref,
      ...{ type, name, version, purl },
      hashes: sha256 && [{ alg: "SHA-256", content: sha256 }],
      externalReferences: url && [{ type: "distribution", url }],
      properties: source ? [{ name: "garboard:source", value: source }] : undefined,
    });
    if (parts.length > 0) dependencies.push({ ref, dependsOn: parts.map(add) });
    return ref;
  };
  add(root);
  const tools = { components: [{ type: "application", name: "garboard", version: ownVersion() }] };
  return {
    bomFormat: "CycloneDX",
    specVersion: "1.6",
    serialNumber: `urn:uuid:${randomUUID()}`,
    version: 1,
    metadata: { timestamp, tools, component: components[0] },
    components: components.slice(1),
    dependencies,
  };
}
