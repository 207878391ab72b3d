import { z } from "zod";
import { GarboardError } from "../../src/errors.ts";

// A provider whose machines exist only in memory. The nth that it creates is the model's host 10.0.0.n.

export const cloud = {
  reset() {
    Object.assign(this, { machines: new Map(), created: 0, doomed: new Set(), publicGroups: new Set(), log: [] });
  },
};

function creation({ name, number, pool: { group, generation, hasPublicAddress } }) {
  const run = async () => {
    const state = cloud.doomed.has(name) ? "failed" : "running";
    const placement = { number, generation, group: group.name, role: group.role, hasPublicAddress };
    cloud.machines.set(name, { id: `${++cloud.created}`, name, state, status: state, isInUse: false, ...placement });
    cloud.log.push(`create ${name}`);
  };
  return { id: `memory/create/${name}`, title: "create the machine", host: name, needs: [], run };
}

function deletion({ name }) {
  const run = async () => {
    cloud.machines.delete(name);
    cloud.log.push(`delete ${name}`);
  };
  return { id: `memory/delete/${name}`, title: "delete the machine", host: name, needs: [], run };
}

function driverFor(fleet) {
  const creations = new Map(fleet.slots.filter(({ machine }) => !machine).map((slot) => [slot.name, creation(slot)]));
  return {
    provisioning: {
      changes: [...creations.keys()].map((subject) => ({ action: "add", subject, reasons: ["create the machine"] })),
      steps: [...creations.values()],
      stepFor: (name) => creations.get(name),
      networkStepsFor: () => [],
      changesAddressOf: () => false,
      changesApiAddress: false,
    },
    planDeletion(removals) {
      const steps = new Map(removals.map((one) => [one.name, deletion(one)]));
      const changes = removals.map(({ name, reason }) => ({ action: "remove", subject: name, reasons: [reason] }));
      return { changes, steps: [...steps.values()], stepFor: ({ name }) => steps.get(name) };
    },
    hasApiLoadBalancer: false,
    lookUp(name) {
      const { id, hasPublicAddress } = cloud.machines.get(name) ?? {};
      return { id, privateAddress: `10.0.0.${id}`, publicAddress: hasPublicAddress ? `192.0.2.${id}` : undefined };
    },
    describeNode: ({ id }) => ({ providerId: `memory://${id}` }),
    async awaitBoot(name) {
      const { id, state } = cloud.machines.get(name);
      return state === "running" ? { id, nonce: id } : { id, failure: new GarboardError("api", "no room for it") };
    },
    async markContacted(id) {
      [...cloud.machines.values()].find((one) => one.id === id).isInUse = true;
    },
  };
}

export const memory = {
  name: "memory",
  machines: "created",
  schemas: { spec: z.strictObject({ template: z.string().default("small") }) },
  starter: { choices: {}, example: "--provider memory", lines: () => ["  provider: memory"] },
  makesBastions: true,
  supportsMachinesOnly: true,
  machineKeys: { passwords: [] },
  async open({ cluster, settings, ssh }) {
    const { planFleet } = await import("../../src/machines/fleet.ts");
    const { planRollout } = await import("../../src/machines/rollout.ts");
    const { MachineKeys } = await import("../../src/pki/machines.ts");
    const failures = new Map();
    const pools = [...cluster.spec.bastions, ...cluster.spec.groups].map((group) => ({
      group,
      generation: settings.template,
      generationCovers: "template",
      hasPublicAddress: group.role === "bastion" || cloud.publicGroups.has(group.name),
    }));
    return {
      async plan({ keys, machinesOnly }) {
        const machines = structuredClone([...cloud.machines.values()]);
        const fleet = planFleet(cluster, pools, { machines, failures, limit: machinesOnly ? "grow" : undefined });
        const context = { driver: driverFor(fleet), keys: new MachineKeys(keys.machines), ssh, failures, machinesOnly };
        return planRollout(fleet, context);
      },
      destroy: async () => ({ steps: [...cloud.machines.values()].map(deletion) }),
    };
  },
};
