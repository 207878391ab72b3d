import { nameOf } from "../../machines/machine.ts";

export function balancerName(cluster: string): string {
  return nameOf("api", cluster);
}

/** How a cluster tags the resources that it owns. Its id is random, so no unmanaged resource has the tag by chance. */
export class Owner {
  readonly id: string;
  readonly cluster: string;
  readonly tag: string;

  constructor(id: string, cluster: string) {
    this.id = id;
    this.cluster = cluster;
    this.tag = `garboard=${id}`;
  }

  /** Neutron takes no tags at creation, so the description carries the tag too. */
  description(name: string): string {
    return `${this.tag} ${name}`;
  }

  /** The name under which it was made, if it is ours. */
  nameIn(resource: { name?: string; description?: string | null; tags?: string[] }): string | undefined {
    const prefix = this.description("");
    if (resource.description?.startsWith(prefix)) return resource.description.slice(prefix.length);
    return resource.tags?.includes(this.tag) ? (resource.name ?? "") : undefined;
  }

  /** For kinds that take neither a tag nor a description. */
  withId(name: string): string {
    return `${name}-${this.id}`;
  }

  withoutId(name: string): string | undefined {
    return name.endsWith(this.withId("")) ? name.slice(0, -this.withId("").length) : undefined;
  }
}
