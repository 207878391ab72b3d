import { foundByName, type Kind, type Wanted, type Work } from "../resource.ts";

export interface KeyPairSpec {
  /** Undefined for an existing key pair. */
  publicKey?: string | undefined;
}

export interface KeyPair {
  name: string;
  public_key: string;
}

async function create({ name, spec }: Wanted<KeyPairSpec>, { cloud }: Work): Promise<{ id: string; raw: KeyPair }> {
  const fields = { name: cloud.owner.withId(name), public_key: spec.publicKey };
  return { id: fields.name, raw: await cloud.write<KeyPair>("compute", "POST", "/os-keypairs", "keypair", fields) };
}

/** Its whole name is its id. It belongs to a user, not to the project. */
export const keyPair: Kind<KeyPairSpec, KeyPair> = {
  async find(survey) {
    const all = await survey.list<{ keypair: KeyPair }>("compute", "/os-keypairs", "keypairs");
    return all.map(({ keypair: raw }) => foundByName("key-pair", raw.name, raw, survey));
  },
  compare: ({ publicKey }, raw) =>
    publicKey && publicKey !== raw.public_key.trim() ? ["it has another key; only new servers get this one"] : [],
  create,
  async update(wanted, found, work) {
    await keyPair.remove?.(found, work);
    await create(wanted, work);
  },
  remove: ({ id }, { cloud }) => cloud.remove("compute", `/os-keypairs/${encodeURIComponent(id)}`),
};
