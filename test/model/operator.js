import { join } from "node:path";
import { stringify } from "yaml";
import { apply } from "../../src/index.ts";
import { scratch, write } from "../support/files.js";
import { current } from "./mocks.js";
import { RebootingSite } from "./reboots.js";

/** Runs the library's verbs against a model. Hosts are given by number. */
export class Operator {
  folder = scratch();
  site = new RebootingSite();
  out = join(this.folder, "change.plan");

  edit(controlPlanes, workers = [], more = {}) {
    const hosts = (numbers) => numbers.map((n) => `10.0.0.${n}`);
    const groups = [
      { name: "control", role: "control-plane", hosts: hosts(controlPlanes) },
      { name: "workers", role: "worker", hosts: hosts(workers), ...more.workers },
    ];
    const spec = { image: write("", "1.34.3", this.folder), groups, ...more.spec };
    const document = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "prod" }, spec };
    this.file = write(stringify(document), "cluster.yaml", this.folder);
    return this;
  }

  run(verb, { killAt, ...more } = {}) {
    current.site = this.site;
    const { folder: home, file, out } = this;
    return verb({ ...this.site.begin(killAt, false), home, file, out, plan: out, name: "prod", ...more });
  }

  host(number) {
    return this.site.hosts[number - 1];
  }
}

export async function running(...layout) {
  const operator = new Operator().edit(...layout);
  await operator.run(apply);
  return operator;
}
