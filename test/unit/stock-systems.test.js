import { describe, expect, test } from "vitest";
import { problemsOf } from "../support/files.js";
import { bundleFor, fileOf, planFor, refusals, runningCluster } from "../support/world.js";

const ROCKY = { id: "rocky", like: ["rhel", "centos", "fedora"], version: "10.0", name: "Rocky Linux 10" };
const ubuntu = (version) => ({ id: "ubuntu", like: ["debian"], version, name: "Ubuntu" });
const proxy = (mode) => ({ apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", mode });
const NO_PROXY = { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", proxy: { disabled: true } };
const OWN_NETWORK = { network: { plugin: "none" } };

describe("kernel modules", () => {
  const planWith = async (facts, spec, ...documents) =>
    planFor(await fileOf([1], [], spec, ...documents), { hosts: { 1: { kernel: "6.8.0-51-generic", ...facts } } });

  test.each([
    [ubuntu("22.04"), "5.15.0-1005-raspi", "apt install linux-modules-extra-5.15.0-1005-raspi"],
    [ubuntu("22.04"), "5.15.0-1070-kvm", "Install linux-image-virtual"],
    [ubuntu("25.10"), "6.17.0-5-generic", "apt install --reinstall linux-modules-6.17.0-5-generic"],
    [{ id: "debian", like: [], version: "13" }, "6.12.48+deb13-amd64", "--reinstall linux-image-6.12.48+deb13-amd64"],
    [ROCKY, "6.12.0-55.el10.x86_64", "dnf install kernel-modules-extra-6.12.0-55.el10.x86_64"],
    [ROCKY, "6.12.0-55.el10.aarch64+64k", "dnf install kernel-64k-modules-extra-6.12.0-55.el10.aarch64`"],
    [{ ...ROCKY, id: "ol" }, "5.15.0-300.el9uek.x86_64", "dnf install kernel-uek-modules-extra-5.15.0-300.el9uek"],
  ])("%j on %s is told: %s", async (os, kernel, cure) => {
    expect(await problemsOf(planWith({ os, kernel, missingFeatures: ["br_netfilter"] }))).toMatchObject([
      { message: expect.stringMatching(/its kernel lacks br_netfilter$/), hint: expect.stringContaining(cure) },
    ]);
  });

  const LEGACY = ["ip_tables", "iptable_nat"];
  const ONE_OF_EACH = ["nft_compat", "xt_statistic", "nft_numgen", "ip_vs", "vxlan", ...LEGACY];
  test.each([
    ["the defaults", {}, [], "vxlan, nft_compat, xt_statistic"],
    ["nftables", {}, [proxy("nftables")], "vxlan, nft_compat, nft_numgen"],
    ["nftables and another network", OWN_NETWORK, [proxy("nftables")], "nft_numgen"],
    ["ipvs and another network", OWN_NETWORK, [proxy("ipvs")], "nft_compat, ip_vs"],
  ])("a cluster with %s is refused only what it needs", async (_, spec, documents, names) => {
    const found = await refusals(planWith({ missingFeatures: ONE_OF_EACH }, spec, ...documents));
    expect(found).toContain(`h1 (10.0.0.1): its kernel lacks ${names}`);
  });

  test("no kube-proxy needs none, and legacy iptables leaves nftables to the built-in network", async () => {
    expect((await planWith({ missingFeatures: ONE_OF_EACH }, OWN_NETWORK, NO_PROXY)).warnings).toEqual([]);
    const legacyOnly = { missingFeatures: ["nf_tables", "nft_compat", "ip_vs"] };
    expect((await planWith(legacyOnly, OWN_NETWORK)).warnings).toEqual([]);
    expect(await problemsOf(planWith(legacyOnly))).toMatchObject([
      { message: expect.stringMatching(/its kernel lacks nf_tables$/) },
    ]);
  });

  test("a ban is named with its file, and a kernel without its modules with a reboot", async () => {
    const bannedModules = { overlay: "/etc/modprobe.d/cis.conf" };
    const facts = { missingFeatures: ["overlay", "vxlan"], bannedModules, hasNoModuleIndex: true };
    expect(await problemsOf(planWith(facts))).toMatchObject([
      { message: expect.stringContaining("/etc/modprobe.d/cis.conf bans the kernel module overlay") },
      { message: expect.stringMatching(/lacks vxlan$/), hint: expect.stringMatching(/Reboot.*linux-modules-6.8.0/) },
    ]);
  });

  test("a container is refused only the module that the kernel does not load by itself", async () => {
    const { warnings } = await planWith({ container: true, missingFeatures: ["vxlan"] });
    expect(warnings).toMatchObject([{ hint: expect.stringContaining("modprobe -a vxlan") }]);
    expect(await refusals(planWith({ container: true, missingFeatures: ["br_netfilter"] }))).toHaveLength(1);
  });

  test("a node that has lost its modules stops no plan, and one that works is refused a mode that it cannot run", async () => {
    const { hosts, ...running } = await runningCluster();
    const lacking = async (name, ...documents) =>
      planFor(await fileOf([1, 2, 3], [4, 5], {}, ...documents), {
        ...running,
        hosts: { ...hosts, 4: { ...hosts[4], kernel: "6.8.0", missingFeatures: [name] } },
      });
    expect((await lacking("br_netfilter")).warnings).toContainEqual(
      expect.objectContaining({ message: "h4 (10.0.0.4): its kernel lacks br_netfilter" }),
    );
    expect(await refusals(lacking("nft_numgen", proxy("nftables")))).toContain(
      "h4 (10.0.0.4): its kernel lacks nft_numgen",
    );
  });
});

test("a node whose tunnel has another port than the file is refused, whatever the state says", async () => {
  const { hosts, ...running } = await runningCluster();
  const plan = planFor(await fileOf([1, 2, 3], [4, 5]), {
    ...running,
    hosts: { ...hosts, 4: { ...hosts[4], vxlanPort: 8555 }, 5: { ...hosts[5], vxlanPort: 8472 } },
  });
  expect(await problemsOf(plan)).toMatchObject([{ hint: "set network.port to 8555." }]);
});

describe("network services", () => {
  const pathsOf = (config) => Object.keys(config).filter((path) => /network/i.test(path));
  const NETWORK_MANAGER = "/etc/NetworkManager/conf.d/garboard.conf";

  test("a host gets files only for what it has", async () => {
    const file = await fileOf([1], [2]);
    expect(pathsOf(bundleFor(file, 1))).toEqual([]);
    expect(pathsOf(bundleFor(file, 1, { profile: { hasVmxnet3: true } }))).toEqual([
      "/etc/systemd/network/00-garboard.link",
      "/opt/garboard/scripts/network-services.sh",
    ]);
  });

  test("another pod network's devices are unmanaged too, but never the one with the node's address", async () => {
    const addresses = [{ address: "10.0.0.2", device: "veth-uplink1", mtu: 1500 }];
    const config = bundleFor(await fileOf([1], [2], OWN_NETWORK), 1, { profile: { networkManager: true, addresses } });
    expect(config[NETWORK_MANAGER].content).toMatch(/:cali\?.*:flannel\.\*.*:cilium_\*/);
    expect(config[NETWORK_MANAGER].content).not.toContain("veth");
  });

  test("networkd keeps foreign addresses only on the device that may hold the virtual IP", async () => {
    const profile = { networkd: { eth0: "10-netplan-eth0.network", eth1: "10-netplan-eth1.network" } };
    const dropIns = (file, group) =>
      pathsOf(bundleFor(file, group, { profile })).filter((path) => /\.network\.d/.test(path));
    const file = await fileOf([1], [2], { api: { virtualIP: "10.0.0.100" } });
    expect(dropIns(file, 0)).toEqual(["/etc/systemd/network/10-netplan-eth0.network.d/00-garboard.conf"]);
    expect(dropIns(file, 1)).toEqual([]);
    expect(dropIns(await fileOf([1], [2]), 0)).toEqual([]);
  });
});
