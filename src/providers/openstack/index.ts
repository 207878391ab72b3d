import { setting } from "../../spec/starter.ts";
import type { ProviderDefinition, StarterChoices } from "../provider.ts";
import { checkOpenstack, subnetRanges } from "./rules.ts";
import {
  CREDENTIAL_PURPOSE,
  type OpenStackSettings,
  type OpenStackStatus,
  openstackSettings,
  openstackStatus,
  serverSettings,
} from "./schema.ts";

type Choices = StarterChoices<"cloud" | "flavor" | "serverImage">;

/** Servers of an OpenStack project, and all that they need. */
export const openstack = {
  name: "openstack",
  machines: "created",
  schemas: { spec: openstackSettings, group: serverSettings, status: openstackStatus },
  check: checkOpenstack,
  subnets: subnetRanges,
  files: ["keyPair.publicKeyFile"],
  secrets: ["addons.credential.secret"],
  starter: {
    choices: {
      cloud: {
        value: "cloud",
        help: "an entry of clouds.yaml",
        question: "Entry of clouds.yaml, if OS_ variables name none",
      },
      flavor: { value: "flavor", help: "the servers' flavor", question: "The servers' flavor", isRequired: true },
      serverImage: { value: "name", help: "the servers' image", question: "The servers' image", isRequired: true },
    },
    example: "--provider openstack --flavor m1.medium --server-image debian-13",
    check({ flavor, serverImage }: Choices) {
      if (flavor && serverImage) return undefined;
      return { message: "servers need a flavor and an image", hint: "give --flavor and --server-image." };
    },
    lines: ({ cloud, flavor, serverImage }: Choices) => [
      "  provider: openstack  # garboard makes the network and the servers too",
      "  openstack:",
      setting(4, "cloud", cloud, "mycloud", "an entry of clouds.yaml; default: the OS_ variables"),
      setting(4, "flavor", flavor, "m1.medium", "at least 2 CPUs and 2 GB of memory"),
      setting(4, "image", serverImage, "debian-13", "a system with cloud-init"),
      "    # sshAccess: [203.0.113.0/24]  # default: anyone may reach sshd",
      "    # apiAccess: [203.0.113.0/24]  # and the API",
      "    # loadBalancer: {}  # one address for several control planes",
    ],
  },
  makesBastions: true,
  supportsMachinesOnly: true,
  machineKeys: { passwords: [CREDENTIAL_PURPOSE] },
  async open(context) {
    return new (await import("./provider.ts")).OpenStackProvider(context);
  },
} as const satisfies ProviderDefinition<OpenStackSettings, OpenStackStatus>;
