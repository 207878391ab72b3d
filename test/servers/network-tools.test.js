import { join } from "node:path";
import { expect, test } from "vitest";
import { fetchDebian, OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { openImage } from "../../dist/image/image.js";
import { NETWORK_TOOLS } from "../../dist/image/network-tools.js";
import { supplementImage } from "../../dist/image/supplements.js";
import { LayoutWriter } from "../../dist/image/writer.js";
import { withImageStore } from "../../dist/reconcile/image-store.js";
import { scratch } from "../support/files.js";
import { run } from "../support/run.js";
import { CACHE, unpack } from "../support/setup.js";

test("an image without nft gets its own kube-proxy's, and never another image's", async () => {
  const [home, folder] = [scratch(), scratch()];
  const debian = await fetchDebian(NETWORK_TOOLS, { architecture: OWN_ARCHITECTURE, cache: CACHE });
  const files = await debian.forContainer(["usr/sbin/nft"]);
  const supplementOf = async (more, zstd) => {
    const layout = join(scratch(), "image");
    const components = [{ name: "nftables", version: "1", source: "Debian 13" }];
    const config = { architecture: OWN_ARCHITECTURE, os: "linux", kubernetes: "1.34.3", components, kubeadm: {} };
    const proxy = {
      name: "kube-proxy-image",
      entries: [...files, ...more],
      container: { reference: "r.test/p:1" },
      zstd,
    };
    const old = await openImage(layout, await new LayoutWriter(layout).image([{ config, layers: [proxy] }]));
    const image = await withImageStore({ home }, {}, (store) =>
      supplementImage(store, old, ["nftables"], [OWN_ARCHITECTURE]),
    );
    return image.variants[0].layers[1];
  };
  const altered = await supplementOf([{ name: "lib/libmnl.so.0", content: "no library" }]);
  const layer = await supplementOf([], "zstd");
  expect(layer.digest).not.toBe(altered.digest);
  await unpack(layer, folder);
  const nft = join(folder, "opt/garboard/bin/nft");
  expect(await run(["unshare", "--net", nft, "add table inet t; list tables"])).toBe("table inet t\n");
  // Debian's packages would be in the cache if it had fallen back on them.
  expect(await run(["ls", join(home, "cache")])).toBe("images\n");
});
