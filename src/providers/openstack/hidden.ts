import type { Problem } from "../../errors.ts";
import type { Cloud } from "./cloud.ts";
import type { Port } from "./kinds/port.ts";
import { readServer } from "./kinds/server.ts";
import { type Found, ofKind } from "./resource.ts";

/**
 * Our ports that are held by a server which Nova did not list as ours. Nova leaves out the servers of a cell that is
 * down, and anyone can take a tag off, so such a server must not be taken for a deleted one.
 */
export async function hiddenServers(found: Found[], cloud: Cloud): Promise<Problem[]> {
  const listed = new Set(ofKind(found, "server").map(({ id }) => id));
  const check = async ({ name, raw: { device_id: id } }: Found<Port>): Promise<Problem[]> => {
    if (!id || listed.has(id) || !(await readServer(id, cloud))) return [];
    const hint = `if it is the cluster's, give it back its metadata and the tag ${cloud.owner.tag}. If not, detach the port.`;
    return [{ message: `port/${name}: the server ${id} holds it, and lacks the cluster's tag`, hint }];
  };
  const own = ofKind<Port>(found, "port").filter(({ isOurs }) => isOurs);
  return (await Promise.all(own.map(check))).flat();
}
