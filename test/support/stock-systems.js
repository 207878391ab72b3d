// Stand-ins for Ubuntu and RHEL: Debian 13, with the programs that set those apart in charge of the host. To be built
// only once, both come from one system, and each hides what only the other has. Their firewalls start switched off.
//
// `hidden` are paths that the host never sees. `setUp` runs after its first boot, with its address and its gateway.

const SYSTEM = {
  suite: "trixie",
  extraPackages: ["ufw", "systemd-resolved", "sudo-rs", "rust-coreutils", "firewalld", "network-manager"],
};
const UNITS = "etc/systemd/system";

// The lab gives a host its address before it boots. This takes it away again, so that the service has to bring it.
const START_WITHOUT_ADDRESS = `
  cat >/etc/systemd/system/no-address.service <<END
[Unit]
DefaultDependencies=no
Before=network-pre.target
Wants=network-pre.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip -4 address flush dev eth0
ExecStart=ip link set eth0 down
[Install]
WantedBy=multi-user.target
END
  systemctl enable --quiet --now no-address`;

/** ufw, systemd-networkd, systemd-resolved, sudo-rs and uutils. */
export const UBUNTU_LIKE = {
  ...SYSTEM,
  hidden: [
    ...["etc/NetworkManager", "usr/bin/nmcli", "etc/firewalld", "usr/bin/firewall-cmd"],
    ...["NetworkManager", "firewalld"].flatMap((unit) => [
      `usr/lib/systemd/system/${unit}.service`,
      `${UNITS}/multi-user.target.wants/${unit}.service`,
    ]),
    `${UNITS}/network-online.target.wants/NetworkManager-wait-online.service`,
  ],
  setUp: `
    ${START_WITHOUT_ADDRESS}
    printf '[Match]\\nName=eth0\\n[Network]\\nAddress=%s\\nGateway=%s\\nDNS=%s\\n' "$1" "$2" "$2" \\
      >/etc/systemd/network/10-eth0.network
    ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
    systemctl restart systemd-resolved
    systemctl enable --quiet --now systemd-networkd
    /usr/lib/systemd/systemd-networkd-wait-online --interface eth0 --ipv4 --timeout 60
    cp -s --remove-destination /usr/lib/cargo/bin/sudo /usr/lib/cargo/bin/coreutils/* /usr/bin`,
};

/** firewalld and NetworkManager. */
export const RHEL_LIKE = {
  ...SYSTEM,
  hidden: [
    ...["etc/ufw", "usr/sbin/ufw", `${UNITS}/multi-user.target.wants/ufw.service`],
    ...["usr/lib/systemd/system/systemd-resolved.service", `${UNITS}/sysinit.target.wants/systemd-resolved.service`],
    ...[`${UNITS}/dbus-org.freedesktop.resolve1.service`, `${UNITS}/dbus-org.fedoraproject.FirewallD1.service`],
    ...["firewalld", "NetworkManager"].map((unit) => `${UNITS}/multi-user.target.wants/${unit}.service`),
  ],
  setUp: `
    ${START_WITHOUT_ADDRESS}
    profile=/etc/NetworkManager/system-connections/eth0.nmconnection
    install -m 600 /dev/null $profile
    nmcli --offline connection add type ethernet con-name eth0 ifname eth0 ipv6.method link-local \\
      ipv4.method manual ipv4.addresses "$1" ipv4.gateway "$2" ipv4.dns "$2" >$profile
    systemctl enable --quiet --now NetworkManager
    nm-online --quiet --timeout 60`,
};
