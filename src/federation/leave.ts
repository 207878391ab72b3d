import type { Change } from "../engine/change.ts";
import { retry, waitUntil } from "../engine/retry.ts";
import type { Step, StepControl } from "../engine/step.ts";
import { type KubeClient, pathOf } from "../kube/client.ts";
import { type Collection, pathIn } from "../kube/kinds.ts";
import { isReady, type KubeObject, type NodeObject, nodePath } from "../kube/objects.ts";
import { formatList } from "../os/format.ts";
import { mapAtOnce } from "../os/parallel.ts";
import { surplus } from "./compare.ts";
import { PLACEMENT_CRD } from "./crds.ts";
import { LABEL, PATH } from "./names.ts";
import { nameOf, type Sight } from "./observe.ts";
import { deleteSeen, holdsData, isInhabited, isPlaced, placeableKinds, release } from "./owned.ts";
import { IMAGE_LAYER, siteStep } from "./steps.ts";

export interface Terms {
  /** The federation's. */
  id: string;
  resources: readonly string[];
  onLeave: "remove" | "keep";
}

/** What a cluster gives up. */
interface Extent {
  objects: KubeObject[];
  member: boolean;
  controller: boolean;
}

export function stopController(site: Sight): Step<unknown> {
  return siteStep(site, "stop", "stop the controller", () => site.api.delete(PATH.deployment));
}

/** Takes a cluster out of the federation, or with `part`, out of one of its roles. */
export function departure(sight: Sight, terms: Terms, part?: Extent): { change: Change; step?: Step<unknown> } {
  const { entry, facts, api } = sight;
  if (!facts) {
    const reasons = [
      "forget it: it keeps the federation's objects and its workloads, and its tokens last until they expire",
    ];
    return { change: { action: "remove", subject: entry.name, reasons } };
  }
  const extent = part ?? {
    objects: surplus(facts, [], terms.id),
    member: !!entry.labels,
    controller: entry.isController,
  };
  const reasons = [
    ...(part
      ? [`remove ${formatList(part.objects.map(nameOf), 3) || "what is left"}`]
      : ["revoke the controllers' accounts, and remove the federation's objects"]),
    ...(extent.controller ? ["stop its controller"] : []),
    ...(extent.member
      ? [terms.onLeave === "keep" ? "keep its workloads" : "delete all that was placed in it, but for volumes"]
      : []),
  ];
  const isRight = ({ kind }: KubeObject): boolean => /Binding$|^ServiceAccount$/.test(kind);
  const step = siteStep(
    sight,
    part ? "tidy" : "leave",
    part ? "remove what it no longer needs" : "leave the federation",
    async (control) => {
      for (const object of extent.objects.filter(isRight)) await api.delete(pathOf(object));
      if (extent.member) await vacate(api, terms, control);
      await removeObjects(
        api,
        extent.objects.filter((object) => !isRight(object)),
        control,
      );
      if (extent.controller) await dropImage(sight, control);
    },
  );
  return { change: { action: part && !part.member ? "change" : "remove", subject: entry.name, reasons }, step };
}

/** Deletes what was placed, or takes the federation's marks off it. */
async function vacate(api: KubeClient, { id, resources, onLeave }: Terms, control: StepControl): Promise<void> {
  const kinds = await placeableKinds(api, resources);
  const isNamespace = ({ resource }: Collection): boolean => resource === "namespaces";
  const placed = async (kind: Collection): Promise<KubeObject[]> =>
    (await api.list<KubeObject>(pathIn(kind, {}), { labelSelector: `${LABEL.placed}=${id}` })).filter(({ metadata }) =>
      isPlaced(id, kind, metadata),
    );
  for (const kind of kinds.toSorted((a, b) => Number(isNamespace(a)) - Number(isNamespace(b)))) {
    const clear = async (): Promise<unknown> =>
      mapAtOnce(4, await placed(kind), async ({ metadata }) => {
        const isKept =
          onLeave === "keep" || holdsData(kind) || (isNamespace(kind) && (await isInhabited(api, metadata.name)));
        await (isKept ? release : deleteSeen)(api, kind, metadata);
      });
    await retry(clear, { signal: control.signal });
  }
  for (const kind of kinds) {
    await waitUntil(control, async () => {
      const [left] = await placed(kind);
      return left && `${kind.kind} ${left.metadata.name} to go`;
    });
  }
}

/** The namespace goes last: while it is there, no other federation takes the cluster. */
async function removeObjects(api: KubeClient, objects: readonly KubeObject[], control: StepControl): Promise<void> {
  const stage = ({ kind }: KubeObject): number => ["CustomResourceDefinition", "Namespace"].indexOf(kind);
  const going: KubeObject[] = [];
  for (const object of objects.toSorted((a, b) => stage(a) - stage(b))) {
    if (object.kind === "CustomResourceDefinition" && (await isInUse(api, object))) {
      await api.patch(pathOf(object), { metadata: { labels: { [LABEL.federation]: null } } });
      continue;
    }
    await api.delete(pathOf(object));
    if (stage(object) >= 0) going.push(object);
  }
  for (const object of going)
    await waitUntil(control, async () => ((await api.get(pathOf(object))) ? `${nameOf(object)} to go` : undefined));
}

/** Deleting a standard kind would delete others' objects of it. */
async function isInUse(api: KubeClient, { metadata: { name } }: KubeObject): Promise<boolean> {
  const [kind] = name === PLACEMENT_CRD.metadata.name ? [] : await placeableKinds(api, [name]);
  return !!kind && (await api.list(pathIn(kind, {}))).length > 0;
}

async function dropImage({ api, planes }: Sight, control: StepControl): Promise<void> {
  for (const node of await api.list<NodeObject>("/api/v1/nodes", { labelSelector: LABEL.image })) {
    const { name } = node.metadata;
    if (isReady(node))
      await planes
        .find((plane) => plane.name === name)
        ?.perform({ script: "drop-container", args: [IMAGE_LAYER] }, control);
    await api.patch(nodePath(name), { metadata: { labels: { [LABEL.image]: null } } });
  }
}
