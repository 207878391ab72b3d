import { expect, test } from "vitest";
import { sbomOf } from "../../src/image/sbom.ts";

const digest = (digit) => `sha256:${digit.repeat(64)}`;
const variant = (architecture) => ({
  architecture,
  components: [
    { name: "keepalived", version: "1:2.3.3-1+b1", source: "Debian 13", digest: digest("1") },
    { name: "coredns", version: "1.8.4", source: "conda-forge", digest: digest("2") },
    { name: "runc", version: "1.3.3", source: "https://me:secret@files.test/runc?token=secret", digest: digest("3") },
    { name: "pause", version: "3.10", source: "registry.k8s.io/pause", digest: digest("4") },
    { name: "/etc/motd", version: "", source: "the recipe", digest: digest("5") },
  ],
  layers: [{ name: "base" }, { container: { reference: "registry.k8s.io/pause:3.10", digest: digest("4") } }],
});
const IMAGE = { digest: digest("0"), variants: [variant("amd64"), variant("arm64")] };
const purls = (arch) => [
  `pkg:deb/debian/keepalived@1%3A2.3.3-1%2Bb1?arch=${arch}&distro=debian-13`,
  "pkg:conda/coredns@1.8.4?channel=conda-forge",
  "pkg:generic/runc@1.3.3",
  undefined,
  `pkg:oci/pause@sha256%3A${"4".repeat(64)}?arch=${arch}&repository_url=registry.k8s.io%2Fpause&tag=3.10`,
];

test("SPDX has each architecture's contents once, under the image's digest", () => {
  const { packages, relationships } = sbomOf("shop:1", IMAGE, "spdx");
  const partsOf = (id) =>
    relationships
      .filter(({ spdxElementId }) => spdxElementId === id)
      .map(({ relatedSpdxElement }) => packages.find(({ SPDXID }) => SPDXID === relatedSpdxElement));
  const [root] = partsOf("SPDXRef-DOCUMENT");
  expect(root).toMatchObject({ name: "shop:1", checksums: [{ checksumValue: "0".repeat(64) }] });
  const contents = partsOf(root.SPDXID).map(({ SPDXID }) => partsOf(SPDXID));
  expect(contents.map((parts) => parts.map(({ externalRefs }) => externalRefs?.[0].referenceLocator))).toEqual([
    purls("amd64"),
    purls("arm64"),
  ]);
  expect(contents[0][2].downloadLocation).toBe("https://files.test/runc");
  expect(JSON.stringify(packages)).not.toContain("secret");
});

test("so has CycloneDX", () => {
  const { metadata, components, dependencies } = sbomOf("shop:1", IMAGE, "cyclonedx");
  const partsOf = (part) =>
    dependencies
      .find(({ ref }) => ref === part["bom-ref"])
      .dependsOn.map((ref) => components.find((one) => one["bom-ref"] === ref));
  expect(metadata.component).toMatchObject({ name: "shop:1", hashes: [{ content: "0".repeat(64) }] });
  const contents = partsOf(metadata.component).map((one) => partsOf(one).map(({ purl }) => purl));
  expect(contents).toEqual([purls("amd64"), purls("arm64")]);
  expect(JSON.stringify(components)).not.toContain("secret");
});
