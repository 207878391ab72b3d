import { expect, test } from "vitest";
import { onBareHost } from "../support/bare-host.js";
import { succeeded } from "../support/run.js";

// The agent's answer to a flush, against the real iptables.

const PASS = `
  const { firewall } = await import("/garboard/dist/agent/firewall.js");
  await firewall.reconcile({ settings: { hasOverlay: false, families: [{ version: 4 }] } });`;

test("after a flush like ufw's, host ports are back and kube-proxy is alerted; without one, nothing changes", async () => {
  const output = await onBareHost(`
    cat >/tmp/pass.mjs <<'END'\n${PASS}\nEND
    state() { /garboard/node /tmp/pass.mjs </dev/null; iptables -t nat -S; iptables -t mangle -S | grep -c CANARY || true; echo ==; }
    for table in mangle filter; do iptables -t $table -N KUBE-PROXY-CANARY; done
    for chain in DNAT MASQ; do iptables -t nat -N CNI-HOSTPORT-$chain; done
    for chain in PREROUTING OUTPUT; do iptables -t nat -A $chain -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT; done
    iptables -t nat -A POSTROUTING -m comment --comment 'CNI portfwd requiring masquerade' -j CNI-HOSTPORT-MASQ
    state
    iptables -F; iptables -X; for chain in PREROUTING OUTPUT POSTROUTING; do iptables -t nat -F $chain; done
    state`);
  const [before, after] = succeeded(output).split("==\n");
  expect(before.match(/^-A /gm)).toHaveLength(3);
  expect(before).toMatch(/\n1\n$/);
  expect(after).toBe(before.replace(/1\n$/, "0\n"));
});
