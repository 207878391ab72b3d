import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { Lab } from "../lab.js";
import { succeeded } from "../run.js";
import { imageFile } from "../setup.js";
import { startHypervisor } from "./hypervisor.js";
import { faultProxy } from "./proxy.js";
import { Relay } from "./relay.js";
import { openstack } from "./services.js";

const SUBNETS = [{ name: "main", cidr: "10.80.0.0/24" }];

export function groups(controlPlanes, workers, bastions = 0) {
  return [
    ...(bastions > 0 ? [{ name: "bastion", role: "bastion", size: bastions }] : []),
    { name: "control", role: "control-plane", size: controlPlanes },
    { name: "worker", role: "worker", size: workers },
  ];
}

/** A fresh project, and an operator in a closed network who reaches it through a fault proxy. */
export class Site {
  lab = new Lab();
  #relay = new Relay();

  /** With `boots`, servers come to life. */
  async up({ quotas, boots = false } = {}) {
    this.cloud = await openstack();
    [this.project] = await Promise.all([this.cloud.project(quotas), this.lab.up([])]);
    this.proxy = await faultProxy(this.project);
    if (boots) this.hypervisor = await startHypervisor(this.lab, this.project, { subnet: SUBNETS[0].cidr });
    await this.#relay.open(this.lab.network, this.proxy.ports);
    return this;
  }

  async down() {
    await this.hypervisor?.stop();
    this.#relay.close();
    await this.lab.down();
    await this.proxy?.close();
    await this.project?.purge();
  }

  async file(name, { openstack: settings, ...spec }) {
    const openstack = { flavor: "m1.small", image: "lab-image", subnets: SUBNETS, ...settings };
    const common = { image: imageFile(), provider: "openstack", ssh: { configFile: "/dev/null" } };
    const path = join(this.lab.folder, `${name.slice(-20)}.yaml`);
    const cluster = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name } };
    await writeFile(path, stringify({ ...cluster, spec: { ...common, openstack, ...spec } }));
    return path;
  }

  start(args, env) {
    return this.lab.start(args, { env: { ...this.proxy.env, ...env } });
  }

  garboard = (...args) => this.start(args).done;

  /** These two stop at the cloud's resources. */
  plan = (file, ...flags) => this.garboard("plan", "-f", file, "--machines-only", ...flags);
  apply = (file) => this.garboard("apply", "-f", file, "--machines-only", "--yes");

  async remove(name) {
    succeeded(await this.garboard("delete", name, "--yes"));
  }

  async list(service, path, key) {
    return (await this.project.call(service, "GET", path))[key];
  }

  async servers() {
    const all = await this.list("compute", "/servers/detail", "servers");
    return all.sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** How many of each kind the project has. */
  async census() {
    const counts = {};
    for (const [kind] of (await this.project.inventory()).map((line) => line.split(" ")))
      counts[kind] = (counts[kind] ?? 0) + 1;
    return counts;
  }
}
