import { imageFile, PREVIOUS_KUBERNETES } from "../test/support/setup.js";
import { Traffic } from "../test/support/traffic.js";
import { plainKubeadm, plainUpgrade } from "./baseline.js";
import { applyCluster, reportGaps } from "./gaps.js";
import { compare, PLANES, settle, timed, WORKERS } from "./measure.js";

async function upgradeWithGarboard(lab) {
  let cost;
  await applyCluster(lab, { image: imageFile(PREVIOUS_KUBERNETES) });
  await reportGaps(lab, {
    async upgrade() {
      cost = await timed("garboard", lab, () => applyCluster(lab));
    },
  });
  return cost;
}

/** Both clusters carry the two-replica Service. Only garboard's also bears the writer and the caller. */
export function benchUpgrade(rounds, older, newer) {
  const kubeadm = async (lab) => {
    await plainKubeadm(lab, PLANES, WORKERS, older);
    await settle(lab);
    await new Traffic(lab).deploy();
    return timed("plain kubeadm", lab, () => plainUpgrade(lab, PLANES, WORKERS, newer));
  };
  return compare("upgrade 3 + 2", rounds, 0.25, upgradeWithGarboard, kubeadm);
}
