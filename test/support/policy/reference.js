import { BlockList } from "node:net";

// NetworkPolicy as https://kubernetes.io/docs/concepts/services-networking/network-policies/ describes it, one
// connection at a time. It shares no code with the product.
//
// An end of a connection is {address, node, pod}, where `pod` is the Pod object, or undefined for a host.

function selects(selector, labels = {}) {
  const requirements = [
    ...Object.entries(selector.matchLabels ?? {}).map(([key, value]) => ({ key, operator: "In", values: [value] })),
    ...(selector.matchExpressions ?? []),
  ];
  return requirements.every(({ key, operator, values }) => {
    const value = new Map(Object.entries(labels)).get(key);
    if (operator === "In") return values.includes(value);
    if (operator === "NotIn") return !values.includes(value);
    return operator === "Exists" ? value !== undefined : value === undefined;
  });
}

function contains(cidr, address) {
  const [network, prefix] = cidr.split("/");
  const family = (text) => (text.includes(":") ? "ipv6" : "ipv4");
  const list = new BlockList();
  list.addSubnet(network, Number(prefix), family(network));
  return family(network) === family(address) && list.check(address, family(address));
}

function isPeer({ ipBlock, namespaceSelector, podSelector }, policy, { address, pod }, namespaces) {
  if (ipBlock) return contains(ipBlock.cidr, address) && !ipBlock.except?.some((cidr) => contains(cidr, address));
  if (!pod) return false;
  const namespace = namespaces.find(({ metadata }) => metadata.name === pod.metadata.namespace);
  const isInNamespace = namespaceSelector
    ? selects(namespaceSelector, namespace.metadata.labels)
    : pod.metadata.namespace === policy.metadata.namespace;
  return isInNamespace && selects(podSelector ?? {}, pod.metadata.labels);
}

function isPort({ protocol = "TCP", port, endPort }, connection) {
  if (protocol !== connection.protocol) return false;
  if (port === undefined) return true;
  if (typeof port === "number") return port <= connection.port && connection.port <= (endPort ?? port);
  const declared = connection.to.pod?.spec.containers.flatMap(({ ports = [] }) => ports) ?? [];
  return declared.some(
    (one) => one.name === port && one.protocol === protocol && one.containerPort === connection.port,
  );
}

function typesOf({ spec }) {
  return spec.policyTypes ?? (spec.egress?.length ? ["Ingress", "Egress"] : ["Ingress"]);
}

export function isAllowed({ policies, namespaces }, connection) {
  const { from, to } = connection;
  const permits = (type, { pod }, other, rules, peers) => {
    const selecting = policies.filter(
      (policy) =>
        typesOf(policy).includes(type) &&
        policy.metadata.namespace === pod?.metadata.namespace &&
        selects(policy.spec.podSelector, pod.metadata.labels),
    );
    const allows = (policy, rule) =>
      (!rule[peers]?.length || rule[peers].some((peer) => isPeer(peer, policy, other, namespaces))) &&
      (!rule.ports?.length || rule.ports.some((port) => isPort(port, connection)));
    return (
      selecting.length === 0 || selecting.some((policy) => policy.spec[rules]?.some((rule) => allows(policy, rule)))
    );
  };
  // A pod can block neither itself, nor connections from its own node.
  if (from.pod ? from.pod === to.pod : from.node === to.node) return true;
  return permits("Egress", from, to, "egress", "to") && permits("Ingress", to, from, "ingress", "from");
}
