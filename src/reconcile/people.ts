import {
  type Credential,
  certificateFor,
  expiryAfter,
  MASTERS,
  signerOf,
  singleSignOn,
} from "../access/credentials.ts";
import { Grants, newGrant, type Terms } from "../access/grants.ts";
import { currentIn, fingerprintOf, withGrant } from "../access/registry.ts";
import { invalid, type Scope } from "../access/request.ts";
import { GarboardError, hasCode, type Problem } from "../errors.ts";
import { type Kubeconfig, kubeconfigFor } from "../kube/kubeconfig.ts";
import { type ClusterKeys, trustBundle } from "../pki/keys.ts";
import { type Grant, GrantStore } from "../state/grants.ts";
import type { ClusterRecord } from "../state/state.ts";
import { ApiFinder, unlessUnreachable } from "./api-server.ts";
import { Session } from "./session.ts";
import type { Options } from "./types.ts";

export interface Granted {
  /** `expires` is this kubeconfig's. */
  grant: Grant;
  config: Kubeconfig;
}

/** Seconds to wait for an API server: enough for the others to notice that a control plane has died. */
export const API_WAIT = 15;

/** What `access` and `kubeconfig` hold open. They take no lock on the cluster, and so work during an `apply`. */
export class People {
  readonly grants: Grants;
  readonly api: ApiFinder;
  private readonly session: Session;
  private readonly record: ClusterRecord;
  private readonly keys: ClusterKeys;

  constructor(session: Session, record: ClusterRecord, keys: ClusterKeys, seconds: number) {
    const store = new GrantStore(session.store, session.name);
    this.session = session;
    this.record = record;
    this.keys = keys;
    this.grants = new Grants({ record, keys, store, signal: session.signal, warn: this.warn });
    this.api = new ApiFinder(session, record, keys, seconds);
  }

  static open<T>(options: Options & { name: string }, use: (people: People) => Promise<T>): Promise<T> {
    return Session.open(options.name, { name: "access" }, options, async (session) =>
      use(new People(session, await session.existingRecord(), await session.state.keys(), options.wait ?? API_WAIT)),
    );
  }

  /** `lifetime` is in milliseconds. */
  async grantUser(user: string, scope: Scope, lifetime: number): Promise<Granted> {
    const signer = signerOf(this.keys);
    const server = await this.api.endpoint();
    const api = await this.api.client().catch(unlessUnreachable);
    const wanted = expiryAfter(lifetime, signer);
    const terms = { user, ...scope, expires: wanted, ca: fingerprintOf(signer) };
    const grant = api ? await this.grants.make(api, terms) : await this.withoutApi(terms);
    const expires = grant.expires !== undefined && grant.expires < wanted ? grant.expires : wanted;
    const config = this.configFor(server, await certificateFor(grant, expires, signer), scope);
    return { grant: { ...grant, expires }, config };
  }

  async grantGroup(group: string, scope: Scope): Promise<Granted> {
    if (!this.record.cluster.spec.access?.oidc?.groupsClaim) {
      throw invalid(`${this.session.name} knows of no groups`, "apply a file that has access.oidc, with groupsClaim.");
    }
    const config = await this.singleSignOn(scope);
    return { grant: await this.grants.make(await this.api.client(), { group, ...scope }), config };
  }

  async singleSignOn(scope?: Scope): Promise<Kubeconfig> {
    const oidc = this.record.cluster.spec.access?.oidc;
    if (!oidc) throw invalid(`${this.session.name} has no single sign-on`, "apply a file that has access.oidc.");
    return this.configFor(await this.api.endpoint(), await singleSignOn(oidc), scope);
  }

  async emergency(user: string, lifetime: number): Promise<Granted> {
    const signer = signerOf(this.keys);
    const server = await this.api.endpoint();
    const expires = expiryAfter(lifetime, signer);
    const ca = fingerprintOf(signer);
    const grant = newGrant({ user, role: MASTERS, namespaces: [], expires, ca, isEmergency: true });
    await this.grants.note((stored) => withGrant(stored, grant));
    this.warn({
      message: `this credential may do anything until ${expires}, and cannot be revoked`,
      hint: "delete it once you are done.",
    });
    return { grant, config: this.configFor(server, await certificateFor(grant, expires, signer)) };
  }

  /** A new certificate for a grant that exists needs no API server. */
  private async withoutApi(terms: Terms): Promise<Grant> {
    const { name } = this.session;
    const known = await this.grants.known(terms);
    if (known) {
      const message = `no API server answers, so this is a kubeconfig for an earlier grant, which ends at ${known.expires}`;
      this.warn({ message, hint: "`garboard status` shows why." });
      return known;
    }
    const cause = await this.api.client().catch((error: unknown) => error);
    throw new GarboardError("unreachable", `no API server of ${name} answers, so no grant can be made`, {
      log: cause instanceof GarboardError ? cause.log : undefined,
      hint: `\`garboard status ${name}\` shows why. \`garboard kubeconfig ${name} --emergency\` needs no API server.`,
    });
  }

  private configFor(server: string, credential: Credential, scope?: Scope): Kubeconfig {
    const config = kubeconfigFor(this.session.name, `https://${server}`, trustBundle(this.keys), credential);
    const namespace = scope?.namespaces[0];
    if (namespace !== undefined) config.contexts[0].context.namespace = namespace;
    return config;
  }

  private readonly warn = (problem: Problem): void => this.session.emit({ type: "warning", problem });
}

/** Before a restore, while the old API may still answer: a grant whose bindings were deleted by hand must stay ended. */
export async function noteEndedGrants(session: Session, record: ClusterRecord): Promise<void> {
  const keys = await session.state.keys();
  const stored = await session.state.grants(record.id);
  if (record.restore || currentIn(stored, keys, Date.now()).length === 0) return;
  const { api, grants } = new People(session, record, keys, 0);
  try {
    await grants.list(await api.client());
  } catch (error) {
    if (!hasCode(error, "unreachable", "api")) throw error;
  }
}
