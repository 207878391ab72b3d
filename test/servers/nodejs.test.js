import { join } from "node:path";
import { expect, test } from "vitest";
import { compareLayers } from "../../dist/cluster/plan/node/compare-layers.js";
import { OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { openImage } from "../../dist/image/image.js";
import { debianNodejs } from "../../dist/image/nodejs.js";
import { supplementImage } from "../../dist/image/supplements.js";
import { packTar } from "../../dist/os/tar.js";
import { withImageStore } from "../../dist/reconcile/image-store.js";
import { scratch } from "../support/files.js";
import { smallClusterImage } from "../support/images.js";
import { run } from "../support/run.js";
import { CACHE, unpack } from "../support/setup.js";

/** Runs an unpacked layer's Node in a root that has nothing else but a shell and /proc. */
function runAlone(folder, code) {
  const enter = `
    cd "$1"; mkdir proc bin; mount -t proc proc proc
    for file in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do cp -L --parents "$file" .; done
    mkdir elsewhere; mv opt elsewhere
    exec chroot . /elsewhere/opt/garboard/bin/node -p "$2"`;
  return run(["unshare", "--mount", "--net", "sh", "-ec", enter, "sh", folder, code]);
}

const HASH =
  'require("node:crypto").createHash("md5").update(new TextDecoder().decode(Buffer.from("a"))).digest("hex")';
const MD5 = "0cc175b9c0f1b6a831c399e269772661\n";

test("Debian's Node runs from any folder, with none of the host's libraries", async () => {
  const { layer, component } = await debianNodejs({ architecture: OWN_ARCHITECTURE, cache: CACHE });
  const folder = scratch();
  await run(["tar", "-xC", folder], { input: Buffer.concat(await (await packTar(layer.entries)).toArray()) });
  // Headers is in one of the built-in modules that Debian keeps in files.
  expect(await runAlone(folder, `new Headers({ a: ${HASH} }).get("a")`)).toBe(MD5);
  expect(component).toMatchObject({ name: "nodejs", source: "Debian 13" });
});

test("an image without Node gets garboard's own, and keeps its digest; another architecture gets a clear error", async () => {
  const [home, folder] = [scratch(), scratch()];
  const path = await smallClusterImage(join(home, "old.tar"), [], [OWN_ARCHITECTURE, "s390x"]);
  const old = await openImage(path);
  const stages = [];
  const options = { home, onEvent: ({ message }) => stages.push(message) };
  const supplement = (architecture) =>
    withImageStore(options, {}, (store) => supplementImage(store, old, ["nodejs"], [architecture]));

  const image = await supplement(OWN_ARCHITECTURE);
  expect(image.digest).toBe(old.digest);
  expect(image.variants.map(({ layers }) => layers.map(({ name }) => name))).toEqual([
    ["kubelet", "nodejs"],
    ["kubelet"],
  ]);
  const layer = image.variants[0].layers[1];
  const copied = (onHost) => compareLayers([layer], [], { layers: onHost }).copied;
  expect([copied({}), copied({ nodejs: "sha256:of-another-operator" })]).toEqual([[layer], []]);
  await unpack(layer, folder);
  expect(await runAlone(folder, `process.version + " " + ${HASH}`)).toBe(`${process.version} ${MD5}`);

  expect(await supplement(OWN_ARCHITECTURE)).toEqual(image);
  expect(stages).toHaveLength(1);
  await expect(supplement("s390x")).rejects.toMatchObject({
    code: "bad-image",
    message: "the image has no Node.js for s390x, and none could be added",
  });
});
