import { succeeded } from "../test/support/run.js";
import { imageFile, PREVIOUS_KUBERNETES } from "../test/support/setup.js";
import { Traffic, VIRTUAL_IP } from "../test/support/traffic.js";
import { onFreshHosts, PLANES, report, WORKERS } from "./measure.js";

const FLAG = {
  apiVersion: "kubeadm.k8s.io/v1beta4",
  kind: "ClusterConfiguration",
  apiServer: { extraArgs: { "event-ttl": "2h" } },
};

/** The longest time without an answer, from the API and from a Service, during each kind of planned change. */
export function benchGaps() {
  return onFreshHosts(async (lab) => {
    const spec = {
      image: imageFile(PREVIOUS_KUBERNETES),
      api: { virtualIP: VIRTUAL_IP },
      groups: lab.groups(PLANES, WORKERS),
    };
    const apply = async (changes, ...documents) =>
      lab.apply(await lab.file("bench", Object.assign(spec, changes), ...documents));
    const certs = async (verb) => {
      succeeded(await lab.garboard("certs", verb, "bench", "--yes"));
      await lab.connect("bench");
    };
    await apply();
    await lab.install("cp-4");
    const traffic = new Traffic(lab);
    await traffic.start(WORKERS[0]);
    const changes = {
      "replace a control plane": () => apply({ groups: lab.groups([...PLANES.slice(1), "cp-4"], WORKERS) }),
      "change an API server flag": () => apply({}, FLAG),
      upgrade: () => apply({ image: imageFile() }, FLAG),
      "renew certificates": () => certs("renew"),
      "rotate the CAs": () => certs("rotate-ca"),
    };
    try {
      for (const [name, change] of Object.entries(changes)) {
        const { api, service } = await traffic.gapsDuring(change);
        const text = `${name}: longest gap ${api.toFixed(1)} s for the API, ${service.toFixed(1)} s for the Service`;
        report(text, Math.max(api, service) < 5, "under 5 s");
      }
    } finally {
      await traffic.stop();
    }
  });
}
