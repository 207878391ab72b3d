import { refuse } from "../../errors.ts";
import { orderJoins } from "./order.ts";
import { finishPlan, installAddons, installSystemObjects, type Pass, type PassPlan, planHosts } from "./pass.ts";
import { removeNodes } from "./remove.ts";
import { verifyNodes } from "./verify.ts";

/** A cluster whose etcd has never started. Nothing runs that could be disturbed, so all hosts work side by side. */
export function planCreate(pass: Pass): PassPlan {
  // 1. Every host gets its files, binaries and images. The control planes, as etcd's initial members, then start etcd,
  //    the API server and the controllers. node/join.ts has one host's steps.
  const draft = planHosts({ ...pass, record: { ...pass.record, ...pass.versions } });
  const { plan, removals } = draft;
  refuse(draft.problems);

  // 2. The first API server that answers gets RBAC, kubeadm's ConfigMaps, kube-proxy and CoreDNS.
  const reasons = installSystemObjects(draft, { isNew: true });

  // 3. The workers join.
  orderJoins(plan);

  // 4. Every node shows that it passes its probes, and that its pods reach Services and DNS.
  verifyNodes(plan);

  // 5. Hosts that an interrupted create had claimed, and the file has dropped since, are reset.
  removeNodes(plan, removals);

  // 6. Add-ons.
  installAddons(draft, { isNew: true });
  return finishPlan(draft, { action: "add", reasons });
}
