import { basename } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { DEFAULT_BASE, ensureBase } from "../../dist/providers/local/base.js";
import { Lab } from "../support/lab.js";
import { succeeded } from "../support/run.js";
import { CACHE, imageFile } from "../support/setup.js";
import { VirtualMachine } from "../support/virtual-machine.js";
import { checkWorkload } from "../support/workload.js";

// What a container host cannot show.

const ADD_SWAP = `
  for name in fstab unit; do fallocate -l 64M /$name.swap; chmod 600 /$name.swap; mkswap -q /$name.swap; done
  echo '/fstab.swap none swap sw 0 0' >>/etc/fstab
  printf '[Swap]\\nWhat=/unit.swap\\n[Install]\\nWantedBy=swap.target\\n' >/etc/systemd/system/unit.swap.swap
  systemctl enable --quiet --now unit.swap.swap
  swapon -a
  sync`;
const SETTINGS = "sed 1d /proc/swaps | wc -l; sysctl -n vm.max_map_count vm.nr_hugepages; hostname";

const lab = new Lab();
const vm = new VirtualMachine(lab);

beforeAll(async () => {
  await lab.up(["cp"]);
  const base = await ensureBase(CACHE, DEFAULT_BASE);
  const program = ["dist", "assets", "node_modules", "package.json"].map((name) => [`/root/garboard/${name}`, name]);
  await vm.create({
    ...Object.fromEntries(program),
    "/root/node": process.execPath,
    "/root/image.tar": imageFile(),
    [`/root/home/cache/systems/${basename(base)}`]: base,
  });
  await vm.powerOn();
});
afterAll(async () => {
  await vm.powerOff();
  await lab.down();
});

test("a worker with cgroup v2, swap, modules and huge pages works, also after a power cut, and is left as found", async () => {
  await vm.sh(ADD_SWAP);
  const found = await vm.sh(SETTINGS);
  expect(found).toMatch(/^2\n/);
  expect(await vm.sh("stat -fc %T /sys/fs/cgroup; grep -c br_netfilter /proc/modules || true")).toBe("cgroup2fs\n0\n");
  const worker = {
    address: `root@${vm.address}`,
    name: "big",
    sysctls: { "vm.max_map_count": 262144 },
    hugePages: { "2Mi": 16 },
  };
  const groups = [
    { name: "control", role: "control-plane", hosts: [lab.address("cp")] },
    { name: "workers", role: "worker", hosts: [worker] },
  ];
  const file = await lab.file("real", { groups });
  expect((await lab.apply(file)).stderr).toContain("turn swap off");

  await vm.powerOff();
  await vm.powerOn();
  expect(await checkWorkload(lab.kubectl, { timeout: 400 })).toEqual(["big", "cp"]);
  expect(await vm.sh(SETTINGS)).toBe("0\n262144\n16\nbig\n");
  expect((await lab.get("node", "big")).status.capacity["hugepages-2Mi"]).toBe("32Mi");
  expect((await lab.garboard("plan", "-f", file)).stdout).toBe("real: no changes\n");

  succeeded(await lab.garboard("delete", "real", "--yes"));
  expect(await vm.sh(SETTINGS)).toBe(found);
});

test("provider local makes a working cluster on a machine with cgroup v2", async () => {
  const spec = {
    provider: "local",
    image: "/root/image.tar",
    groups: [{ name: "one", role: "control-plane", size: 1 }],
  };
  const cluster = { apiVersion: "garboard/v1", kind: "Cluster", metadata: { name: "inner" }, spec };
  const garboard = (args) =>
    vm.sh(`GARBOARD_HOME=/root/home /root/node /root/garboard/dist/cli/main.js ${args} </dev/null`);
  await vm.sh(
    `modprobe -a overlay br_netfilter nf_conntrack vxlan; echo '${JSON.stringify(cluster)}' >/root/inner.yaml`,
  );
  // On an emulated processor, a component can need longer than one run waits for it.
  const apply = () => garboard("apply -f /root/inner.yaml --yes --wait 300");
  await apply().catch(apply).catch(apply);
  expect(await garboard("status inner")).toMatch(/one-1 +control-plane +\S+ +Ready/);
  await garboard("delete inner --yes");
  expect(await vm.sh("find /sys/fs/cgroup -name 'garboard-*-one-1'; ip netns")).toBe("");
});
