import { stringify } from "smol-toml";
import { GarboardError } from "../../errors.ts";
import { dialledHost } from "../../image/origins.ts";
import { rangesOf } from "../../spec/cluster.ts";
import { modeOf } from "../../spec/fields.ts";
import { mergeSettings, type Settings } from "../../spec/kubeadm-documents.ts";
import { faultInContainerdSettings, readPatch } from "../../spec/overrides.ts";
import { RUNC_SHIM } from "../../spec/runtimes.ts";
import { everywhere, type NodeService } from "../component.ts";
import { CONFIG, contentOf, file, lines, type NodeFile, type NodeInput } from "../input.ts";
import { cgroupDriver } from "../kubeadm.ts";
import { overridesOf, withContainerdPatch } from "../overrides.ts";
import { mirrorFiles } from "../registry.ts";
import { runtimeTables } from "../runtimes.ts";
import { confinesPods } from "../selinux.ts";

/** Go reads every file in these folders, once. */
const TRUSTED_CAS = ["/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted"];

export const containerd: NodeService<"containerd"> = {
  name: "containerd",
  unit: "containerd",
  label: "containerd",
  title: "start containerd",
  stage: "host",
  impact: "disruptive",
  runsOn: everywhere,
  layers: ["containerd"],
  files: (input) => [...configFiles(input), ...mirrorFiles(input)],
  reads: () => ["/etc/containerd/conf.d", ...TRUSTED_CAS],
  definition: ({ profile }) => ({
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
      profile.canRaiseLimits && "LimitNOFILE=1048576",
      profile.canRaiseLimits && "OOMScoreAdjust=-999",
    ],
  }),
};

function noProxy({ cluster, node, controlPlanes }: NodeInput): string {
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

/** Merged here, because containerd before 2.0 lets an imported file replace a plugin's whole table. */
function dropIns({ settings, content, node }: NodeInput): { tables: Settings; isPrivate: boolean }[] {
  const listed = settings.files.filter(({ path }) => /^\/etc\/containerd\/conf\.d\/[^/]+\.toml$/.test(path));
  return listed
    .sort((a, b) => (a.path < b.path ? -1 : 1))
    .map(({ path, from, mode, content: text }) => {
      const reject = (fault: string, hint: string): never => {
        throw new GarboardError("refused", `${node.name}: the drop-in ${path} ${fault}`, { hint });
      };
      const tables =
        readPatch("containerd", from ? contentOf(content, from).toString() : text) ??
        reject("is not TOML", "correct it.");
      const fault = faultInContainerdSettings(tables);
      if (fault) reject(fault.message, fault.hint);
      return { tables, isPrivate: (modeOf(mode) & 0o004) === 0 };
    });
}

function configFiles(input: NodeInput): NodeFile[] {
  const { cluster, variant, profile, content, settings } = input;
  const usesSystemd = cgroupDriver(input) === "systemd";
  // Only these logins work with every kind of registry, and containerd reads them only when it starts.
  const logins = Object.entries(cluster.spec.registries ?? {}).flatMap(([host, { username }]) =>
    username ? [[dialledHost(host), { auth: { username, password: content.registries?.[host]?.password } }]] : [],
  );
  const config = {
    version: 2,
    plugins: {
      "io.containerd.grpc.v1.cri": {
        sandbox_image: variant.layers.find((layer) => layer.name === "pause-image")?.container?.reference,
        restrict_oom_score_adj: !profile.canRaiseLimits,
        // A container host cannot load AppArmor profiles.
        disable_apparmor: profile.container,
        ...(confinesPods(input) && { enable_selinux: true }),
        cni: { bin_dir: "/opt/cni/bin", conf_dir: "/etc/cni/net.d" },
        registry: {
          config_path: "/etc/containerd/certs.d",
          ...(logins.length > 0 && { configs: Object.fromEntries(logins) }),
        },
        containerd: {
          runtimes: {
            runc: {
              runtime_type: RUNC_SHIM,
              options: { SystemdCgroup: usesSystemd, BinaryName: "/usr/local/bin/runc" },
            },
            ...runtimeTables(settings, usesSystemd),
          },
        },
      },
    },
  };
  const added = dropIns(input);
  const merged = withContainerdPatch(mergeSettings(config, ...added.map(({ tables }) => tables)), input);
  const hasOptions = Object.values(settings.runtimes ?? {}).some(({ options }) => options);
  const isPrivate =
    logins.length > 0 || hasOptions || !!overridesOf(input)?.containerd || added.some((one) => one.isPrivate);
  const proxied = content.httpProxy !== undefined || content.httpsProxy !== undefined;
  const variables = { HTTP_PROXY: content.httpProxy, HTTPS_PROXY: content.httpsProxy, NO_PROXY: noProxy(input) };
  const environment = Object.entries(variables).map(
    ([name, value]) => value !== undefined && `${name}="${value.replace(/["\\$`]/g, "\\$&")}"`,
  );

  return [
    file("/etc/containerd/config.toml", lines(stringify(merged).trim()), isPrivate ? 0o600 : 0o644, "containerd"),
    // A proxy's URL may hold a password, and anyone can read a unit's Environment.
    ...(proxied ? [file(`${CONFIG}/proxy.env`, lines(...environment), 0o600, "containerd")] : []),
  ];
}
