import { afterAll, beforeAll, expect, test } from "vitest";
import { networkServiceFiles } from "../../dist/node/network-services.js";
import { Lab } from "../support/lab.js";
import { RHEL_LIKE } from "../support/setup.js";

// garboard's files arrive on a host whose NetworkManager has taken a pod's device already.

const DEVICE = "cali0123456789a";
const lab = new Lab();
beforeAll(() => lab.up(["a"], { a: RHEL_LIKE }));
afterAll(() => lab.down());

test("the device becomes unmanaged, and stays up with its routes", async () => {
  const state = () => lab.sh("a", `nmcli --get-values GENERAL.STATE device show ${DEVICE}`);
  await lab.sh("a", `ip link add ${DEVICE} up type veth peer pod; ip link set pod up`);
  await expect.poll(state).toContain("connecting");
  await lab.sh("a", `ip route add 10.244.9.9 dev ${DEVICE}; ip route add fd00::9 dev ${DEVICE}`);

  const files = networkServiceFiles({
    cluster: { spec: { network: { plugin: "none" }, api: {} } },
    node: { role: "worker", nodeAddress: lab.address("a") },
    profile: { addresses: [], networkManager: true },
  });
  for (const { path, content } of files)
    await lab.sh("a", 'mkdir -p "$(dirname "$1")"; printf %s "$2" >"$1"', path, content);
  await lab.sh("a", "sh /opt/garboard/scripts/network-services.sh apply");

  expect(await state()).toContain("unmanaged");
  const routes = await lab.sh("a", `ip route show dev ${DEVICE}; ip -6 route show dev ${DEVICE}`);
  expect(routes).toMatch(/^10\.244\.9\.9 .*^fd00::9 /ms);
});
