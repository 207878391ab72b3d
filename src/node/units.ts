import { file, lines, type NodeFile, type Part } from "./input.ts";

export const UNITS = {
  system: "garboard-system",
  containerd: "containerd",
  proxy: "garboard-proxy",
  watcher: "garboard-watcher",
  kubelet: "kubelet",
  "virtual-ip": "garboard-virtual-ip",
  snapshots: "garboard-snapshots",
  registry: "garboard-registry",
} as const satisfies Partial<Record<Part, string>>;

export type Service = keyof typeof UNITS;

const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/garboard/bin";

interface Unit {
  description: string;
  after: string[];
  service: (string | false)[];
}

export function unitPath(part: Service): string {
  return `/etc/systemd/system/${UNITS[part]}.service`;
}

export function unitFile(part: Service, { description, after, service }: Unit): NodeFile {
  const daemon = part !== "system";
  const wanted = ["network-online.target", ...(daemon ? [`${UNITS.system}.service`] : [])];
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
    daemon && "Restart=always",
    daemon && "RestartSec=2",
    "",
    "[Install]",
    "WantedBy=multi-user.target",
  );
  return file(unitPath(part), content, 0o644, part);
}
