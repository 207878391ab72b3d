import assert from "node:assert/strict";
import { createHash, createPublicKey } from "node:crypto";
import { parse } from "yaml";

const PKI = "/etc/kubernetes/pki";
const SECRETS = "/api/v1/namespaces/default/secrets";
const TOKEN_TYPE = "type=kubernetes.io/service-account-token";
const parsed = new Map();

function idOf(pem) {
  const der = createPublicKey(pem).export({ type: "spki", format: "der" });
  return createHash("sha256").update(der).digest("base64url");
}

/** What an API server makes of its three files. The first of `ciphers` writes, and all read. */
function read(publicKeys, privateKey, config) {
  const providers = config ? parse(config).resources[0].providers : [];
  return {
    signer: idOf(privateKey),
    accepted: publicKeys.match(/-----BEGIN[^#]*?END PUBLIC KEY-----/g).map(idOf),
    ciphers: providers
      .flatMap(({ secretbox }) => secretbox?.keys ?? [])
      .map(({ name, secret }) => `k8s:enc:secretbox:v1:${name}:${createHash("sha256").update(secret).digest("hex")}`),
  };
}

const headerOf = (kid) => Buffer.from(JSON.stringify({ kid })).toString("base64url");

/**
 * The keys that each API server read when it started, and what they have encrypted and signed: two Secrets, one of them
 * with a token, and the token of one pod on each node, which its kubelet asks for when it starts.
 */
export class Keys {
  /** By name, the cipher that each Secret is stored with. */
  stored = {};
  /** Who signed the token in the Secret `robot`. */
  signer;
  /** What the next restore puts in place of those two. */
  backedUp;

  constructor(site) {
    this.site = site;
  }

  get servers() {
    return this.site.hosts.filter((host) => this.site.serves(host)).map(({ keys }) => keys);
  }

  get nodes() {
    return this.site.hosts.filter(({ isUp, markers }) => isUp && markers.has("done/joined"));
  }

  load(host) {
    const files = ["sa.pub", "sa.key", "encryption.yaml"].map((name) => host.text(`${PKI}/${name}`));
    if (!parsed.has(files.join())) parsed.set(files.join(), read(...files));
    host.keys = parsed.get(files.join());
  }

  backUp() {
    this.backedUp = { stored: { ...this.stored }, signer: this.signer };
  }

  restore() {
    Object.assign(this, structuredClone(this.backedUp));
  }

  /** Fills in what is missing, through the server that is updated last. Then every server must take all there is. */
  check() {
    const { servers, nodes } = this;
    if (servers.length === 0) return;
    const { signer, ciphers } = servers.at(-1);
    for (const name of ["plain", "robot"]) this.stored[name] ??= ciphers[0];
    this.signer ??= signer;
    for (const host of this.site.hosts) host.token = nodes.includes(host) ? (host.token ?? signer) : undefined;
    const written = [...Object.values(this.stored), ...servers.map((one) => one.ciphers[0])];
    const signed = [...nodes.map(({ token }) => token), ...servers.map((one) => one.signer)];
    for (const server of servers) {
      assert.ok(
        written.every((cipher) => server.ciphers.includes(cipher)),
        "an API server cannot read a Secret",
      );
      assert.ok(
        signed.every((id) => server.accepted.includes(id)),
        "an API server refuses a token that is in use",
      );
    }
  }

  /** What tokens.sh prints. */
  tokenFiles({ token }) {
    return token ? `0 600 ${headerOf(token)}` : "";
  }

  list(path, query) {
    if (query?.fieldSelector === TOKEN_TYPE) {
      return [{ metadata: { namespace: "default", name: "robot" }, data: { token: btoa(headerOf(this.signer)) } }];
    }
    if (path !== "/api/v1/pods" || query) return undefined;
    return this.nodes.map(({ owner: { node } }) => ({
      metadata: {
        ...{ namespace: "default", name: `reader-${node}`, creationTimestamp: "2020-01-01T00:00:00Z" },
        ownerReferences: [{ kind: "Node", controller: true }],
      },
      spec: { nodeName: node, volumes: [{ projected: { sources: [{ serviceAccountToken: { path: "token" } }] } }] },
      status: { phase: "Running" },
    }));
  }

  /** The answer to a request that changes nothing. */
  answer(path) {
    if (path === "/api/v1") {
      return { resources: [{ name: "secrets", kind: "Secret", namespaced: true, verbs: ["list", "delete"] }] };
    }
    if (path.endsWith("/selfsubjectreviews")) return { metadata: { creationTimestamp: new Date().toISOString() } };
    if (!path.startsWith("/api/v1/secrets?")) return undefined;
    return {
      metadata: {},
      items: Object.keys(this.stored).map((name) => ({ metadata: { namespace: "default", name } })),
    };
  }

  /** A function that makes this request's change, if it has one. */
  write({ method, path, body }) {
    if (method !== "PATCH" || !path.startsWith(`${SECRETS}/`)) return undefined;
    return () => {
      this.stored[path.slice(SECRETS.length + 1)] = undefined;
      if (body.data?.token === null) this.signer = undefined;
    };
  }

  /** Asserts that one signer and one cipher are left, and that neither is among `old`, from `servers`. */
  checkReplaced(old) {
    for (const { accepted, ciphers } of this.servers) {
      assert.deepEqual(accepted, [this.signer], "an old key still signs tokens that are accepted");
      assert.deepEqual(ciphers, [this.stored.plain], "an old key for Secrets is left");
      assert.ok(!old.some((one) => one.signer === this.signer || one.ciphers[0] === ciphers[0]), "a key is as before");
    }
  }
}
