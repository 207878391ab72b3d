import { z } from "zod";
import { access } from "./access.ts";
import { addon } from "./addons.ts";
import { isDnsName, parseEndpoint, USER_NAME } from "./addresses.ts";
import * as field from "./fields.ts";
import { LATEST_DEFAULTS } from "./new-defaults.ts";
import { overrides, takeOver } from "./overrides.ts";
import { platform } from "./platform.ts";
import { podSecurity } from "./pod-security.ts";
import { runtimes } from "./runtimes.ts";
import { snapshots } from "./snapshots.ts";
import { sourceFields } from "./sources.ts";
import { nodeStorage } from "./storage.ts";
import { LIMITS } from "./yaml.ts";

// The core of the cluster file's schema. cluster-file/schema.ts adds what the providers bring.

export const PREFLIGHT_CHECKS = [
  "os",
  "cpu",
  "memory",
  "disk",
  "ports",
  "clock",
  "cgroups",
  "modules",
  "selinux",
  "leftovers",
  "routes",
  "firewall",
  "runtimes",
] as const;
const TAINT_EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"] as const;
const PRUNABLE = ["namespaces", "crds", "volumes"] as const;

export const DEFAULTS = {
  port: 6443,
  proxyPort: 7445,
  registryPort: 7446,
  registryProxyPort: 7447,
  vxlanPort: 8472,
  encryptionPort: 8473,
  pods: "10.244.0.0/16",
  services: "10.96.0.0/12",
} as const;

export const ROLES = ["control-plane", "etcd", "worker"] as const;
export const GROUP_ROLES = [...ROLES, "bastion"] as const;

const ssh = z
  .strictObject({
    user: field.text(USER_NAME, "write a login name.").optional().describe("The login. Any but root needs sudo."),
    port: field.port.optional().describe("The port of sshd."),
    identityFile: field.path.optional().describe("A private key."),
    knownHostsFile: field.path.optional().describe("Where host keys are looked up and stored."),
    configFile: field.path.optional().describe("A file to read in place of `~/.ssh/config`."),
    jump: field
      .text(
        (value) => value === "none" || value.split(",").every((hop) => parseEndpoint(hop.trim())),
        "write [user@]host[:port], several with commas between, or none.",
      )
      .optional()
      .describe("Jump hosts, as for `ssh -J`, or `none`."),
    password: field.secret.optional().describe("The login password."),
    jumpPassword: field.secret.optional().describe("The login password on the jump hosts."),
    sudoPassword: field.secret.optional().describe("Given to sudo only when it asks. Default: `password`."),
  })
  .meta({ id: "Ssh", description: "How to log in. What is left out comes from `~/.ssh/config` and the agent." });

const taintObject = z.strictObject({
  key: field.labelKey.describe("The taint's key."),
  value: field.labelValue.optional().describe("Its value."),
  effect: z.enum(TAINT_EFFECTS).describe("What it does to pods that do not tolerate it."),
});

export type Taint = z.output<typeof taintObject>;

export function parseTaint(text: string): Taint | undefined {
  const [, key, value, effect] = /^([^=:]+)(?:=([^:]*))?:(\w+)$/.exec(text) ?? [];
  return taintObject.safeParse({ key, effect, ...(value ? { value } : {}) }).data;
}

const TAINT_CURE = `write key=value:Effect or key:Effect, where Effect is one of ${TAINT_EFFECTS.join(", ")}.`;
const taint = z
  .union([field.text((value) => parseTaint(value) !== undefined, TAINT_CURE), taintObject], TAINT_CURE)
  .meta({ id: "Taint", description: "`key=value:Effect` as for `kubectl taint`, or a map." });

const file = z
  .strictObject({
    path: field.hostPath.describe("Where it goes on the host."),
    content: z.string().optional().describe("Its text."),
    from: field.path.optional().describe("A file on this machine to copy, in place of `content`. At most 16 MiB."),
    mode: field.mode.default("0644").describe("Its permissions. Root owns it."),
  })
  .meta({ id: "File", description: "A file to keep on the host. One that it replaces comes back on `delete`." });

const script = z
  .union([z.string(), z.strictObject({ file: field.path })], "write the script itself, or {file: PATH}.")
  .meta({ id: "Script", description: "The script itself, or `{file: PATH}`. Without a `#!` line, `sh -e` runs it." });

const nodeSettings = {
  ssh: ssh.optional().describe("Overrides the settings above it, field by field."),
  labels: z.record(field.labelKey, field.labelValue).optional().describe("Node labels."),
  taints: z
    .array(taint)
    .optional()
    .describe("Node taints. Default: control planes are tainted if the file has workers."),
  hugePages: z
    .strictObject({
      "2Mi": field.integer(0, 100_000_000).optional().describe("How many 2 MiB pages."),
      "1Gi": field.integer(0, 100_000).optional().describe("How many 1 GiB pages."),
    })
    .optional()
    .describe("Huge pages to reserve at every boot."),
  sysctls: z
    .record(field.sysctlName, field.text(/^[^\n\r\0]+$/, "write the value on one line."))
    .optional()
    .describe("Kernel settings, named as for `sysctl`."),
  files: z.array(file).optional().describe("Extra files."),
  kubelet: z
    .record(z.string(), z.unknown())
    .optional()
    .describe("Fields of a KubeletConfiguration, merged over the cluster's. `null` takes an inherited one out."),
  runtimes: runtimes.optional().describe("Container runtimes besides runc, each with a RuntimeClass of its name."),
  storage: nodeStorage.optional().describe("Where its local volumes are."),
  overrides: overrides.optional().describe("Flags and patches for these hosts' components alone."),
  scripts: z
    .strictObject({
      beforeJoin: script.optional().describe("Runs once the files are in place, before the kubelet first starts."),
      afterJoin: script.optional().describe("Runs once the node works."),
    })
    .optional()
    .describe("Scripts that root runs until they succeed once, for at most 15 minutes."),
};

const host = z
  .union(
    [
      field.endpoint,
      z.strictObject({
        address: field.endpoint.describe("Where SSH connects: `[user@]host[:port]`, or a `Host` of `~/.ssh/config`."),
        nodeAddress: field.address
          .optional()
          .describe("The address that other nodes use. Default: `address` if the host has it, else its main one."),
        secondAddress: field.address
          .optional()
          .describe("With two IP families: its address of the second. Default: the one on the same interface."),
        name: field.nodeName.optional().describe("The node's name and hostname. Default: its hostname, in lower case."),
        ...nodeSettings,
      }),
    ],
    "write an address, or a map with `address`.",
  )
  .meta({
    id: "Host",
    description:
      "An address alone, or a map. Its labels, sysctls and files add to the group's; its taints replace them.",
  });

const group = z.strictObject({
  name: field.partName.describe("The group's name."),
  role: z
    .enum(GROUP_ROLES)
    .describe("What its hosts do. With `etcd` hosts, control planes run no etcd. A bastion only passes SSH on."),
  hosts: z.array(host).optional(),
  size: field.integer(0, LIMITS.hosts).optional(),
  ...nodeSettings,
});

const etcd = z.strictObject({
  snapshots: snapshots
    .optional()
    .describe("Scheduled backups on every control plane. A new cluster takes them unasked."),
  external: z
    .strictObject({
      endpoints: z.array(field.httpsUrl).min(1, "list at least one.").describe("Its members' client URLs."),
      caFile: field.path.optional().describe("The CA that signed their certificates."),
      certFile: field.path.optional().describe("A client certificate."),
      keyFile: field.path
        .optional()
        .describe("That certificate's key. Without all three, an adopted cluster's control planes keep their own."),
    })
    .refine(
      ({ caFile, certFile, keyFile }) => !caFile === !keyFile && !certFile === !keyFile,
      "give all of caFile, certFile and keyFile.",
    )
    .optional()
    .describe("An etcd of your own, in place of one on the control planes."),
});

const upgrade = z.strictObject({
  maxUnavailable: field
    .text(/^([1-9]\d{0,3}|([1-9]\d?|100)%)$/, "write a number of workers, such as 2, or a share, such as 25%.")
    .optional()
    .describe("How many workers change at once: a number, or a share such as `25%`. Default: 1."),
  via: z.array(field.path).optional().describe("With `image`: the images of the minor versions on the way to it."),
  allowRemovedApis: field.flag.optional().describe("Upgrades although clients use APIs that the new version lacks."),
});

const spec = z.strictObject({
  image: field.path
    .optional()
    .describe("The cluster image: an archive, an OCI layout, or a name with a tag or a digest."),
  imageKeys: z
    .array(field.publicKey)
    .min(1)
    .optional()
    .describe("cosign's public keys, as paths or in PEM. An image that none of them has signed is refused."),
  kubernetes: field.kubernetes
    .optional()
    .describe("In place of `image`: build and cache the stock image. `1.34` takes the newest patch, once."),
  ...sourceFields,
  registry: z
    .strictObject({
      enabled: field.flag.default(true).describe("Runs a registry on every control plane, seeded from the image."),
      port: field.port.default(DEFAULTS.registryPort).describe("Its port."),
      proxyPort: field.port
        .default(DEFAULTS.registryProxyPort)
        .describe("The loopback port of its proxy on every node."),
    })
    .optional()
    .describe("A registry in the cluster. Default: none."),
  platform: platform
    .optional()
    .describe("What applications expect of a cluster: volumes, addresses, ingress, metrics."),
  addons: z.array(addon).optional().describe("Add-ons, besides the image's and the channels'."),
  channels: z.array(field.place).optional().describe("Files or URLs that list add-ons by version."),
  prune: z.array(z.enum(PRUNABLE)).optional().describe("What else may be deleted once no add-on has it."),
  provider: z.string(),
  defaults: field
    .integer(0, LATEST_DEFAULTS)
    .optional()
    .describe("Which defaults the cluster has. Default: the newest for a new cluster, and then those that it has."),
  deletionProtection: field.flag.default(false).describe("Makes `delete` refuse."),
  ssh: ssh.optional().describe("How to log in to every host."),
  copies: z
    .enum(["relay", "direct"])
    .optional()
    .describe("With `relay`, hosts pass the image on over SSH; with `direct`, each is sent its own. Default: `relay`."),
  api: z
    .strictObject({
      names: z.array(field.certificateName).default([]).describe("Extra names and addresses for its certificates."),
      port: field.port.default(DEFAULTS.port).describe("The API servers' port."),
      proxyPort: field.port.default(DEFAULTS.proxyPort).describe("The loopback port of the API proxy on every node."),
      virtualIP: field.address.optional().describe("A spare address that one healthy control plane holds at a time."),
      endpoint: field.hostAndPort.optional().describe("Your own load balancer, as `host[:port]`, for kubeconfigs."),
    })
    .prefault({})
    .describe("The Kubernetes API."),
  access: access.optional().describe("How people sign in."),
  ca: z
    .strictObject({
      certFile: field.path.describe("Its certificate, in PEM."),
      keyFile: field.path.describe("Its RSA or ECDSA key, in PEM, with no passphrase."),
    })
    .optional()
    .describe("The cluster CA. Default: a new one."),
  etcd: etcd.optional().describe("Where the cluster keeps its data."),
  upgrade: upgrade.optional().describe("How upgrades and other changes go through the nodes."),
  takeOver: takeOver.optional().describe("What adopted nodes may lose when garboard first rewrites them."),
  network: z
    .strictObject({
      pods: field.cidrs.default(DEFAULTS.pods).describe("The range of pod addresses, or one for each IP family."),
      services: field.cidrs.default(DEFAULTS.services).describe("The range of Service addresses, or one for each."),
      nodePrefix: field
        .integer(8, 124)
        .optional()
        .describe("The prefix length of each node's slice of `pods`. Default: 24, or 64 for IPv6."),
      secondNodePrefix: field.integer(8, 124).optional().describe("The same, for the second range of `pods`."),
      dnsDomain: field
        .text(isDnsName, "write a DNS name, such as cluster.local.")
        .toLowerCase()
        .default("cluster.local")
        .describe("The cluster's DNS domain."),
      plugin: z
        .enum(["vxlan", "none"])
        .default("vxlan")
        .describe("The pod network. `vxlan` enforces NetworkPolicy; with `none` you install your own."),
      port: field.port
        .default(DEFAULTS.vxlanPort)
        .describe("The UDP port of `vxlan`. VMware's NSX drops the default. It cannot change once a cluster exists."),
      encryption: z
        .enum(["none", "wireguard"])
        .default("none")
        .describe("With `wireguard`, the built-in network encrypts pod traffic between nodes."),
      encryptionPort: field.port.default(DEFAULTS.encryptionPort).describe("The UDP port of `wireguard`."),
      mtu: field
        .integer(576, 65000)
        .optional()
        .describe("The pods' MTU. Default: the node's, less the overhead of VXLAN or WireGuard."),
      routedFrom: z
        .array(field.cidr)
        .optional()
        .describe(
          "Outside ranges that may route packets to pods and Services. Default: none, or any with `defaults: 0`.",
        ),
    })
    .prefault({})
    .describe("Addresses inside the cluster."),
  podSecurity: podSecurity.optional().describe("What pods may do, in namespaces whose labels do not say."),
  firewall: z
    .enum(["manage", "leave"])
    .default("manage")
    .describe("With `manage`, a host's firewalld or ufw gets the rules that the cluster needs."),
  proxy: z
    .strictObject({
      http: field.secret.optional().describe("`HTTP_PROXY`."),
      https: field.secret.optional().describe("`HTTPS_PROXY`."),
      noProxy: z
        .array(field.text(/^[\w.:*/[\]-]+$/, "write one name, address or range for each entry."))
        .default([])
        .describe("Added to the computed `NO_PROXY`."),
    })
    .optional()
    .describe("An HTTP proxy through which containerd pulls images."),
  preflight: z
    .strictObject({
      ignore: z.array(z.enum(PREFLIGHT_CHECKS)).default([]).describe("Checks whose errors become warnings."),
    })
    .prefault({})
    .describe("The checks made before any host changes."),
  groups: z.array(group),
});

export const clusterName = field.text(
  (value) => isDnsName(value) && value === value.toLowerCase(),
  "use lower-case letters, digits, dashes and dots.",
);

export const clusterSchema = z.strictObject({
  apiVersion: field.apiVersion,
  kind: z.literal("Cluster").describe("What the document describes."),
  metadata: z
    .strictObject({ name: clusterName.describe("The name by which commands know the cluster.") })
    .describe("The cluster's identity."),
  spec,
});

export type ClusterDocument = z.output<typeof clusterSchema>;
export type GroupDocument = z.output<typeof group>;
export type SshSettings = z.output<typeof ssh>;
export type ExtraFile = z.output<typeof file>;
export type Script = z.output<typeof script>;
export type Role = (typeof ROLES)[number];
export type GroupRole = (typeof GROUP_ROLES)[number];
export type Prunable = (typeof PRUNABLE)[number];
export type PreflightCheck = (typeof PREFLIGHT_CHECKS)[number];
