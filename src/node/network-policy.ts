// Names that the agent and the planner share. src/agent/policy/ enforces NetworkPolicy.

/** The CNI plugin that holds a new pod back until its rules are in the kernel: assets/node/cni-policy.sh. */
export const POLICY_PLUGIN = "garboard-policy";
export const POLICY_PLUGIN_PATH = `/opt/cni/bin/${POLICY_PLUGIN}`;

/** It has a ConfigMap for each node, with what the others must know of that node's pods. */
export const POLICY_NAMESPACE = "garboard-network";
