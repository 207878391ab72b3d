import { expect, test } from "vitest";
import { onBareHost } from "../support/bare-host.js";
import { succeeded } from "../support/run.js";

test("a reset removes the tunnels and chains of a pod network add-on, and frees the VXLAN port", async () => {
  const look = "ip -br link | cut -d' ' -f1; for table in filter nat raw; do iptables -t $table -S; done; ss -Hlun";
  const script = `
    ip link add theirs type vxlan id 9 dstport 4790; iptables -N THEIRS; iptables -A FORWARD -j THEIRS
    { ${look}; } >/tmp/before
    step claim id prod a worker
    ip link add flannel.1 up type vxlan id 1 dstport 8472; ip link add vxlan.calico up type vxlan id 4096 dstport 4789
    hook() { iptables -t $1 -N $3; iptables -t $1 -A $3 -j ACCEPT; iptables -t $1 -I $2 -m comment --comment "a b" -j $3; }
    hook filter FORWARD FLANNEL-FWD; hook nat POSTROUTING FLANNEL-POSTRTG; hook raw PREROUTING cali-PREROUTING
    hook filter INPUT CILIUM_INPUT
    ss -Hlun | grep -c :8472
    step reset id
    { ${look}; } | diff /tmp/before - || true`;
  expect(succeeded(await onBareHost(script))).toMatch(/^[12]\n$/);
});
