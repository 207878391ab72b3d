import { once } from "node:events";
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import { messageOf } from "../../errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/objects.ts";
import type { Webhook } from "../../kube/webhooks.ts";
import { PROVISIONER } from "../../node/volumes.ts";
import { dig } from "../../os/data.ts";
import type { WholePod } from "../pods.ts";
import { claimsOf, type PodRules } from "../stand-ins.ts";
import type { Placement } from "./placement.ts";
import type { ControllerSettings } from "./settings.ts";
import type { View } from "./view.ts";
import { ownConfiguration, ownWebhook } from "./webhooks.ts";

// The controller's own webhooks: new pods become stand-ins, Nodes keep production's size, and stand-ins' webhooks are answered.

interface Review {
  uid: string;
  namespace?: string;
  object: KubeObject;
}

type Patch = { op: "add"; path: string; value: unknown }[];

export function ownMutations(settings: ControllerSettings): KubeObject {
  const of = (operation: string, resource: string): Pick<Webhook, "rules"> => {
    const rule = { apiGroups: [""], apiVersions: ["v1"], operations: [operation], resources: [resource] };
    return { rules: [rule] };
  };
  return ownConfiguration("Mutating", [
    // It runs again if another webhook adds a container.
    {
      ...ownWebhook(settings, "pods.twin.garboard.invalid", "pods"),
      ...of("CREATE", "pods"),
      reinvocationPolicy: "IfNeeded",
    },
    {
      ...ownWebhook(settings, "nodes.twin.garboard.invalid", "nodes"),
      ...of("UPDATE", "nodes/status"),
      failurePolicy: "Ignore",
    },
  ]);
}

/** Only garboard's own class can give a new claim a volume here. */
async function withNewClaims(api: KubeClient, pod: WholePod, rules: PodRules): Promise<PodRules> {
  const claims = { ...rules.claims };
  for (const claim of claimsOf(pod).filter((one) => !(one in claims))) {
    const found = await api.get(`/api/v1/namespaces/${claim.replace("/", "/persistentvolumeclaims/")}`);
    const name = dig(found, "spec", "storageClassName");
    const storageClass = name ? await api.get(`/apis/storage.k8s.io/v1/storageclasses/${name}`) : undefined;
    // A claim or a class that does not exist would keep the pod waiting in production too.
    if (found && (!name || (storageClass && dig(storageClass, "provisioner") !== PROVISIONER))) claims[claim] = [];
  }
  return { ...rules, claims };
}

async function podPatch(
  api: KubeClient,
  placement: Placement,
  { object, namespace }: Review,
  settings: ControllerSettings,
): Promise<Patch> {
  const given = { status: {}, ...object, metadata: { ...object.metadata, namespace } } as unknown as WholePod;
  const pod = placement.admit(given, await withNewClaims(api, given, settings.rules), settings);
  if (pod === given) return [];
  return [
    { op: "add", path: "/spec", value: pod.spec },
    { op: "add", path: "/metadata/annotations", value: pod.metadata.annotations ?? {} },
  ];
}

/** The scheduler and the kubelet's own admission both go by the Node object. */
function nodePatch({ object }: Review, { resources }: ControllerSettings): Patch {
  return Object.entries(resources[object.metadata.name] ?? {}).map(([field, amounts]) => {
    const own = (dig(object, "status", field) ?? {}) as Record<string, string>;
    // The file decides how many pods it takes.
    return { op: "add", path: `/status/${field}`, value: { ...own, ...amounts, pods: own.pods } };
  });
}

export async function serve(
  api: KubeClient,
  view: View,
  placement: Placement,
  settings: () => ControllerSettings,
): Promise<void> {
  const answer = async (url: string, review: Review): Promise<Patch> => {
    const [, what, namespace = "", name = ""] = url.split(/[/?]/);
    if (what === "pods") return podPatch(api, placement, review, settings());
    if (what === "nodes") return nodePatch(review, settings());
    if (view.backends({ namespace, name }).some(({ isReady }) => isReady)) return [];
    throw new Error(`no pod of the Service ${namespace}/${name} is ready`);
  };
  const { host, port, cert, key } = settings().server;
  const server = createServer({ cert, key }, async (request, response) => {
    try {
      const { request: review } = (await json(request)) as { request: Review };
      const patch = await answer(request.url ?? "", review);
      const changes = patch.length > 0 && {
        patchType: "JSONPatch",
        patch: Buffer.from(JSON.stringify(patch)).toString("base64"),
      };
      const verdict = { uid: review.uid, allowed: true, ...changes };
      response.writeHead(200, { "content-type": "application/json" });
      response.end(JSON.stringify({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", response: verdict }));
    } catch (error) {
      response.writeHead(503, { "content-type": "text/plain" }).end(messageOf(error));
    }
  });
  // The API server keeps its connections, and must not find one closed under a request.
  server.keepAliveTimeout = 0;
  await once(server.listen(port, host), "listening");
}
