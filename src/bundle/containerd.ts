import { stringify } from "smol-toml";
import { dialledHost } from "../image/origins.ts";
import { rangesOf } from "../spec/cluster.ts";
import { type BundleFile, type BundleInput, CONFIG, file, lines } from "./input.ts";
import { cgroupDriver } from "./kubeadm.ts";
import { overridesOf, withContainerdPatch } from "./overrides.ts";
import { unitFile } from "./units.ts";

function noProxy({ cluster, node, controlPlanes }: BundleInput): string {
  const { dnsDomain } = cluster.spec.network;
  const hosts = [node, ...controlPlanes].flatMap((host) => [host.name, host.nodeAddress]);
  const inside = [
    "localhost",
    "127.0.0.1",
    "::1",
    ".svc",
    `.${dnsDomain}`,
    ...rangesOf(cluster, "pods"),
    ...rangesOf(cluster, "services"),
  ];
  return [...new Set([...inside, ...hosts, ...(cluster.spec.proxy?.noProxy ?? [])])].join(",");
}

export function containerdFiles(input: BundleInput): BundleFile[] {
  const { cluster, variant, quirks, content } = input;
  // Only these logins work with every kind of registry, and containerd reads them only when it starts.
  const logins = Object.entries(cluster.spec.registries ?? {}).flatMap(([host, { username }]) =>
    username ? [[dialledHost(host), { auth: { username, password: content.registries?.[host]?.password } }]] : [],
  );
  const config = {
    version: 2,
    plugins: {
      "io.containerd.grpc.v1.cri": {
        sandbox_image: variant.layers.find((layer) => layer.name === "pause-image")?.container?.reference,
        restrict_oom_score_adj: !quirks.canRaiseLimits,
        // A container host cannot load AppArmor profiles.
        disable_apparmor: quirks.container,
        cni: { bin_dir: "/opt/cni/bin", conf_dir: "/etc/cni/net.d" },
        registry: {
          config_path: "/etc/containerd/certs.d",
          ...(logins.length > 0 && { configs: Object.fromEntries(logins) }),
        },
        containerd: {
          runtimes: {
            runc: {
              runtime_type: "io.containerd.runc.v2",
              options: { SystemdCgroup: cgroupDriver(input) === "systemd", BinaryName: "/usr/local/bin/runc" },
            },
          },
        },
      },
    },
  };
  const proxied = content.httpProxy !== undefined || content.httpsProxy !== undefined;
  const variables = { HTTP_PROXY: content.httpProxy, HTTPS_PROXY: content.httpsProxy, NO_PROXY: noProxy(input) };
  const environment = Object.entries(variables).map(
    ([name, value]) => value !== undefined && `${name}="${value.replace(/["\\$`]/g, "\\$&")}"`,
  );

  return [
    file(
      "/etc/containerd/config.toml",
      lines(stringify(withContainerdPatch(config, input)).trim()),
      logins.length > 0 || overridesOf(input)?.containerd ? 0o600 : 0o644,
      "containerd",
    ),
    // A proxy's URL may hold a password, and anyone can read a unit's Environment.
    ...(proxied ? [file(`${CONFIG}/proxy.env`, lines(...environment), 0o600, "containerd")] : []),
    unitFile("containerd", {
      description: "containerd",
      after: ["local-fs.target"],
      service: [
        "Type=notify",
        // Go's own resolver: the host's name-service modules may not fit the C library that containerd comes with.
        "Environment=GODEBUG=netdns=go",
        `EnvironmentFile=-${CONFIG}/proxy.env`,
        "ExecStart=/usr/local/bin/containerd",
        "Delegate=yes",
        "KillMode=process",
        "TasksMax=infinity",
        quirks.canRaiseLimits && "LimitNOFILE=1048576",
        quirks.canRaiseLimits && "OOMScoreAdjust=-999",
      ],
    }),
  ];
}
