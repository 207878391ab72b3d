import { unitPath } from "./component.ts";
import type { Service } from "./components/index.ts";
import { system } from "./components/system.ts";
import { file, lines, type NodeFile, type NodeInput } from "./input.ts";
import { unitContext } from "./selinux.ts";

const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/garboard/bin";

/** `system` runs once at boot. Every other service is a daemon that starts after it, and that systemd keeps running. */
export function unitFile(component: Service, input: NodeInput): NodeFile {
  const { description, after, service } = component.definition(input);
  const isDaemon = component !== system;
  const wanted = ["network-online.target", ...(isDaemon ? [`${system.unit}.service`] : [])];
  const content = lines(
    "[Unit]",
    `Description=${description}`,
    `Wants=${wanted.join(" ")}`,
    `After=${[...wanted, ...after].join(" ")}`,
    "StartLimitIntervalSec=0",
    "",
    "[Service]",
    `Environment=PATH=${PATH}`,
    ...service,
    isDaemon && unitContext(input),
    isDaemon && "Restart=always",
    isDaemon && "RestartSec=2",
    "",
    "[Install]",
    "WantedBy=multi-user.target",
  );
  return file(unitPath(component), content, 0o644, component.name);
}
