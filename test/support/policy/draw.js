import { BUSYBOX } from "../workload.js";

// Random pods, labels and policies, from a seed.

/** Every prober listens on these, with TCP and UDP. */
export const PORTS = [7000, 7001, 7002, 7003];
const PORT_NAMES = ["web", "admin"];
const KEYS = ["app", "tier", "constructor"];
const VALUES = ["x", "y"];

export function policy(namespace, name, spec) {
  const metadata = { name, namespace };
  return { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata, spec: { podSelector: {}, ...spec } };
}

export function namespace(name, labels) {
  return { apiVersion: "v1", kind: "Namespace", metadata: { name, labels } };
}

/** It passes the restricted Pod Security Standard. */
export function pod(namespace, name, nodeName, { labels, restartPolicy, ...container } = {}) {
  const securityContext = {
    ...{ runAsNonRoot: true, runAsUser: 65535, allowPrivilegeEscalation: false },
    ...{ capabilities: { drop: ["ALL"] }, seccompProfile: { type: "RuntimeDefault" } },
  };
  const containers = [{ name: "main", image: BUSYBOX, command: ["sleep", "9999"], securityContext, ...container }];
  const spec = {
    nodeName,
    restartPolicy,
    containers,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
  };
  return { apiVersion: "v1", kind: "Pod", metadata: { name, namespace, labels }, spec };
}

/** A namespace takes no pod before it has this. */
export function account(namespace) {
  return { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default", namespace } };
}

export class Draw {
  constructor(seed) {
    this.state = BigInt(seed);
  }

  below(n) {
    this.state = BigInt.asUintN(64, this.state * 6364136223846793005n + 1442695040888963407n);
    return Number(this.state >> 33n) % n;
  }

  pick(list) {
    return list[this.below(list.length)];
  }

  some(least, most, make) {
    return Array.from({ length: least + this.below(most - least + 1) }, make);
  }

  labels() {
    return Object.fromEntries(KEYS.filter(() => this.below(4)).map((key) => [key, this.pick(VALUES)]));
  }

  containerPorts() {
    const first = this.below(PORTS.length);
    return PORT_NAMES.map((name, i) => {
      return { name, containerPort: PORTS[(first + i) % PORTS.length], protocol: this.pick(["TCP", "TCP", "UDP"]) };
    });
  }

  selector() {
    const matchLabels = { [this.pick(KEYS)]: this.pick(VALUES) };
    const matchExpressions = this.some(1, 2, () => {
      const operator = this.pick(["In", "NotIn", "Exists", "DoesNotExist"]);
      const values = operator.endsWith("In") ? this.some(1, 2, () => this.pick(VALUES)) : undefined;
      return { key: this.pick(KEYS), operator, values };
    });
    return this.pick([
      {},
      {},
      { matchLabels },
      { matchLabels },
      { matchExpressions },
      { matchLabels, matchExpressions },
    ]);
  }

  /** Around addresses that are in use. */
  ipBlock(addresses) {
    const address = this.pick(addresses);
    const isSix = address.includes(":");
    const around = (one, hostBits) => {
      if (isSix)
        return hostBits === 0 ? `${one}/128` : `${one.replace(/[0-9a-f]{0,2}$/, "00").replace(/:00$/, ":")}/120`;
      return hostBits === 0 ? `${one}/32` : one.replace(/\d+$/, "0/24");
    };
    const family = addresses.filter((one) => one.includes(":") === isSix);
    const except = this.some(0, 3, () => around(this.pick(family), this.pick([0, 0, 8])));
    return this.pick([
      { cidr: around(address, 0) },
      { cidr: around(address, 8), except: this.some(0, 1, () => around(address, 0)) },
      { cidr: isSix ? "::/0" : "0.0.0.0/0", except },
    ]);
  }

  port() {
    const protocol = this.pick([undefined, "TCP", "UDP", "UDP", "SCTP"]);
    const port = this.pick(PORTS);
    const name = { port: this.pick(PORT_NAMES) };
    return { protocol, ...this.pick([{}, { port }, { port, endPort: port + this.below(3) }, name, name]) };
  }

  policy(namespaces, name, addresses) {
    const peer = () => {
      const [podSelector, namespaceSelector, ipBlock] = [this.selector(), this.selector(), this.ipBlock(addresses)];
      return this.pick([{ podSelector }, { namespaceSelector }, { podSelector, namespaceSelector }, { ipBlock }]);
    };
    const rules = (peers) =>
      this.some(0, 3, () => ({ [peers]: this.some(0, 3, peer), ports: this.some(0, 3, () => this.port()) }));
    const policyTypes = this.pick([["Ingress"], ["Egress"], ["Ingress", "Egress"]]);
    const spec = { podSelector: this.selector(), policyTypes, ingress: rules("from"), egress: rules("to") };
    return policy(this.pick(namespaces), name, spec);
  }
}
