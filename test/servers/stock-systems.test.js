import { expect, test } from "vitest";
import { fetchDebian, OWN_ARCHITECTURE } from "../../dist/image/host-tools.js";
import { onBareHost } from "../support/bare-host.js";
import { scratch } from "../support/files.js";
import { run, succeeded } from "../support/run.js";
import { CACHE } from "../support/setup.js";

// The real scripts, on a host whose /lib/modules and network files the test lays out.

const facts = async (script, call) =>
  succeeded(await onBareHost(`${script}\nshared '. $STEPS/facts-system.sh; ${call}'`)).split("\n");

/** A kernel that has loaded only these modules, and whose index has these lines. */
const kernel = (loaded, builtIn, loadable) => `
  write /tmp/modules '${loaded.map((name) => `${name} 1 0 - Live 0x0\n`).join("")}'
  mkdir /tmp/proc /tmp/layer /tmp/work
  write /tmp/proc/sys/kernel/osrelease '6.12.0-55.el10.x86_64\n'; mv /tmp/modules /tmp/proc
  mount -t overlay none -o lowerdir=/usr/lib,upperdir=/tmp/layer,workdir=/tmp/work /usr/lib
  mount --bind /tmp/proc /proc
  folder=/lib/modules/6.12.0-55.el10.x86_64
  ${builtIn ? `write $folder/modules.builtin '${builtIn.map((name) => `kernel/net/${name}.ko\n`).join("")}'` : ""}
  ${loadable ? `write $folder/modules.dep '${loadable.map((name) => `kernel/net/${name}.ko.xz: kernel/ip_vs.ko.xz\n`).join("")}'` : ""}`;

test("a module counts if it is loaded, built in, there to be loaded, or there under its older name", async () => {
  const host = kernel(["vxlan"], ["nf_tables"], ["xt_comment", "ipt_MASQUERADE", "overlay", "veth"]);
  const ban = `write /etc/modprobe.d/cis.conf 'install overlay /bin/false\ninstall vxlan /bin/true\nblacklist veth\n'`;
  const lines = await facts(`${host}\n${ban}`, "module_facts");
  const missing = lines.flatMap((line) => /^no-feature (.*)/.exec(line)?.[1] ?? []);
  expect(missing).toEqual(expect.arrayContaining(["br_netfilter", "nft_compat", "ip_vs", "overlay"]));
  for (const name of ["vxlan", "nf_tables", "xt_comment", "xt_MASQUERADE", "veth"]) expect(missing).not.toContain(name);
  expect(lines.filter((line) => /^(banned|no-module)/.test(line))).toEqual([
    "banned-module overlay /etc/modprobe.d/cis.conf",
  ]);
});

test("without an index, only modules that show themselves can be missed", async () => {
  expect(await facts(kernel(["overlay", "nf_conntrack", "vxlan"]), "module_facts")).toEqual([
    "no-module-index yes",
    "no-feature br_netfilter",
    "",
  ]);
});

test("networkd is reloaded only where one of the host's files would take a pod's device, and only once", async () => {
  const sections = {
    "Name=eth0": false,
    "Name=en* eth*": false,
    "PermanentMACAddress=52:54:00:00:00:01": false,
    "Driver=hv_netvsc": false,
    "Kind=!*\nType=!loopback": false,
    "Type=wlan": false,
    "Name=*": true,
    "Type=ether": true,
    "Name=!lo": true,
    "Name=eth0\nName=veth*": true,
    "": true,
  };
  const script = Object.keys(sections).map(
    (match) => `
      write /run/systemd/network/50-host.network '[Match]\n${match}\n[NetDev]\nName=other\n'
      rm -rf /run/garboard; printf '|'; for _ in 1 2; do sh /garboard/assets/node/network-services.sh apply; done`,
  );
  const output = await onBareHost(`
    write /etc/systemd/network/00-garboard.network '[Match]\nName=garboard0\n'
    write /usr/local/bin/systemctl '#!/bin/sh\n[ $3 = systemd-networkd ]'
    write /usr/local/bin/networkctl '#!/bin/sh\nprintf %s $1'
    chmod +x /usr/local/bin/*${script.join("")}`);
  expect(succeeded(output)).toBe(
    Object.values(sections)
      .map((reloads) => (reloads ? "|reload" : "|"))
      .join(""),
  );
});

test("the agent turns the tunnel's checksum offload off with ethtool, and does not fail on a host that has none", async () => {
  const debian = await fetchDebian(["ethtool"], { architecture: OWN_ARCHITECTURE, cache: CACHE });
  const libraries = debian.path("usr/lib/*-linux-gnu");
  const ethtool = `#!/bin/sh\nexec ${libraries}/ld-linux-* --library-path ${libraries} ${debian.path("usr/sbin/ethtool")} "$@"`;
  const pass = `import("${new URL("../../dist/agent/offload.js", import.meta.url)}").then(({ offload }) => offload.reconcile())`;
  const script = `mkdir without with; ln -s "$(command -v ip)" without; echo "$3" >with/ethtool; chmod +x with/ethtool
    ip link add garboard0 type vxlan id 1 dstport 8472
    for path in without with:without; do PATH=$path "$1" -e "$2"; with/ethtool -k garboard0 | grep -o 'ip-generic: .*'; done`;
  const output = await run(["unshare", "--net", "sh", "-ec", script, "sh", process.execPath, pass, ethtool], {
    cwd: scratch(),
  });
  expect(output).toBe("ip-generic: on\nip-generic: off\n");
});
