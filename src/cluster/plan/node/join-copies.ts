import { ADDED } from "../../../image/format.ts";
import { isLateLayer, type NodeLayer } from "../../../node/layers.ts";
import { runsStaticPods } from "../../../spec/roles.ts";
import { copyLayer } from "../../steps/install.ts";
import type { ClusterStep } from "../../steps/runtime.ts";
import type { Subject } from "./shared-steps.ts";
import { type Done, freeSlot, type Steps } from "./steps.ts";

/** What each stage of a new control plane needs, in the order in which it is copied. Other layers follow. */
export const FOR_ETCD = ["containerd", "kubeadm", "etcd-tools", "kubelet", "pause-image", "etcd-image"];
export const FOR_API_SERVER = ["kube-apiserver-image", "kubectl"];
const URGENT = ["base", ...FOR_ETCD, ...FOR_API_SERVER];

/** The steps that copy layers to a joining host. It begins with the binaries that are needed first. */
export class JoinCopies {
  private readonly subject: Subject;
  private readonly steps: Steps;
  private readonly copies = new Map<string, ClusterStep>();
  /** The base layer has the tools that unpack the others. */
  private readonly base: Done;

  constructor(subject: Subject, steps: Steps, claimed: Done) {
    this.subject = subject;
    this.steps = steps;
    const early = this.due().filter((layer) => !isLate(layer));
    const base = early.find(({ name }) => name === "base");
    this.base = steps.add(!!base && this.copy(base), claimed);
    for (const layer of early.filter((other) => other !== base)) this.add(layer, this.base);
  }

  /** Container images, which need containerd, and the binaries that can wait for those of etcd and the API server. */
  addLate(runtime: Done): void {
    for (const layer of this.due().filter(isLate)) this.add(layer, layer.container ? runtime : this.base);
  }

  of(names: readonly string[] = []): Done {
    return [...this.base, ...names.flatMap((name) => this.copies.get(name) ?? [])];
  }

  /** The host files and OS packages that a recipe added, which the node's first pod may need. */
  ofRecipe(): Done {
    return this.of(
      [...this.copies.keys()].filter((name) => name.startsWith(ADDED.files) || name.startsWith(ADDED.packages)),
    );
  }

  private due(): NodeLayer[] {
    const place = ({ name }: NodeLayer): number => (URGENT.includes(name) ? URGENT.indexOf(name) : URGENT.length);
    return this.subject.diff.layers.copied.toSorted((a, b) => place(a) - place(b));
  }

  private add(layer: NodeLayer, needs: Done): void {
    const slot = freeSlot([...this.copies.values()]);
    this.steps.add(this.copy(layer), needs, slot);
  }

  private copy(layer: NodeLayer): ClusterStep {
    const { node } = this.subject;
    // Every control plane gets what its API server needs before any host gets the rest.
    const step = {
      ...copyLayer(node, layer),
      ...(runsStaticPods(node) && URGENT.includes(layer.name) && { rank: -1 }),
    };
    this.copies.set(layer.name, step);
    return step;
  }
}

function isLate(layer: NodeLayer): boolean {
  return !!layer.container || isLateLayer(layer) || layer.name === "kubectl" || layer.name === "cni-plugins";
}
