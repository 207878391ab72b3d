import { imageFile, PREVIOUS_KUBERNETES } from "../test/support/setup.js";
import { Traffic, VIRTUAL_IP } from "../test/support/traffic.js";
import { plainKubeadm, plainUpgrade } from "./baseline.js";
import { compare, PLANES, settle, timed, WORKERS } from "./measure.js";

/** Both clusters carry the two-replica Service. Only garboard's also bears the writer and the caller. */
export function benchUpgrade(rounds, older, newer) {
  const garboard = async (lab) => {
    const spec = { api: { virtualIP: VIRTUAL_IP }, groups: lab.groups(PLANES, WORKERS) };
    await lab.apply(await lab.file("bench", { ...spec, image: imageFile(PREVIOUS_KUBERNETES) }));
    const traffic = new Traffic(lab);
    await traffic.start(WORKERS[0]);
    return timed("garboard", lab, async () => lab.apply(await lab.file("bench", spec))).finally(() => traffic.stop());
  };
  const kubeadm = async (lab) => {
    await plainKubeadm(lab, PLANES, WORKERS, older);
    await settle(lab);
    await new Traffic(lab).deploy();
    return timed("plain kubeadm", lab, () => plainUpgrade(lab, PLANES, WORKERS, newer));
  };
  return compare("upgrade 3 + 2", rounds, 0.8, garboard, kubeadm);
}
