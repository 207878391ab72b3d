import { resolve } from "node:path";
import { asset } from "../../os/files.ts";
import { exec } from "../../os/process.ts";

/** Deletes folders by the routine that hosts use, which enters no mount and follows no link. Node's `rm` enters mounts. */
export async function removeTree(...folders: string[]): Promise<void> {
  const paths = folders.map((folder) => resolve(folder));
  await exec(["sh", "-s", "--", ...paths], { input: `${asset("steps/common.sh")}\nremove_tree "$@"\n` });
}
