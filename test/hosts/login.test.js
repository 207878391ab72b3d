import { copyFile, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { snapshot } from "../support/hosts.js";
import { Lab } from "../support/lab.js";
import { run, start } from "../support/run.js";
import { BOOKWORM } from "../support/setup.js";

// Logging in and preflight, through `plan`, on real sshd and sudo.

const PASSWORD = `a$b 'c"&!d`;
const lab = new Lab();

async function plan(hosts, ssh = {}, { flags = [], spec = {}, ...options } = {}) {
  const file = await lab.file("t", { ssh, groups: [{ name: "g", role: "control-plane", hosts }], ...spec });
  return lab.start(["plan", "-f", file, "--wait", "0", ...flags], options).done;
}

function expectPlanned({ stdout, stderr, status }, name) {
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.not.stringContaining("error") });
  expect(stdout).toMatch(new RegExp(`\\+ ${name} +join`));
}

const count = async (name, pattern) =>
  Number(await lab.sh(name, 'journalctl --sync; journalctl | grep -c "$1" || true', pattern));

beforeAll(async () => {
  await lab.up(["a", "b", "c", "old", "bastion"], { old: BOOKWORM });
  for (const name of ["a", "bastion"]) {
    await lab.sh(
      name,
      `useradd -m pat; echo 'pat ALL=(ALL) ALL' >/etc/sudoers.d/pat; printf 'pat:%s\\n' "$1" | chpasswd`,
      PASSWORD,
    );
  }
  await lab.sh("b", "echo 'Port 2222' >/etc/ssh/sshd_config.d/port.conf; systemctl restart ssh");
  await lab.trustPort("b", 2222);
});
afterAll(() => lab.down());

describe("logging in", () => {
  const a = "10.77.0.11";

  test("as root with a key whose path has spaces and a percent sign", async () => {
    const identityFile = join(lab.folder, "my 100%d key");
    await copyFile(lab.network.ssh.identityFile, identityFile);
    expectPlanned(await plan([`root@${a}`], { identityFile }), "a");
  });

  test("with the agent, on another port", async () => {
    const env = { SSH_AUTH_SOCK: join(lab.folder, "agent") };
    const agent = start(["ssh-agent", "-D", "-a", env.SSH_AUTH_SOCK]);
    try {
      await expect.poll(() => run(["ssh-add", lab.network.ssh.identityFile], { env })).toBe("");
      expectPlanned(await plan(["10.77.0.12:2222"], { identityFile: undefined }, { env }), "b");
    } finally {
      agent.child.kill();
    }
  });

  test("with an awkward password for SSH and sudo, which no command line or log shows", async () => {
    const trace = join(lab.folder, "trace");
    const wrapper = ["strace", "-f", "-qq", "-s", "9999", "-e", "trace=execve", "-v", "-o", trace];
    await writeFile(join(lab.folder, "sudo.txt"), `${PASSWORD}\r\n`);
    const ssh = { user: "pat", password: PASSWORD, sudoPassword: { file: "sudo.txt" } };
    const result = await plan([a], ssh, { wrapper, flags: ["--verbose"] });
    expectPlanned(result, "a");

    const logs = join(lab.home, "logs", "t");
    const texts = await Promise.all(
      [trace, ...(await readdir(logs)).map((n) => join(logs, n))].map((p) => readFile(p, "utf8")),
    );
    expect(texts[0]).toContain("askpass.sh");
    for (const text of [...texts, result.stdout, result.stderr, await lab.sh("a", "journalctl")]) {
      expect(text).not.toContain("a$b");
    }
  });

  test("a wrong login password is tried once", async () => {
    const before = await count("a", "Failed password");
    const { stderr } = await plan([a], { user: "pat", password: "wrong" }, { flags: ["--wait", "20"] });
    expect(stderr).toContain("sshd refused the login as pat");
    expect(await count("a", "Failed password")).toBe(before + 1);
  });

  test("a wrong sudo password is tried once", async () => {
    const { stderr } = await plan(
      [a],
      { user: "pat", password: PASSWORD, sudoPassword: "wrong" },
      { flags: ["--wait", "20"] },
    );
    expect(stderr).toMatch(/sudo refused the password\n {2}hint: correct ssh.sudoPassword/);
    await expect.poll(() => count("a", "pat : 1 incorrect password attempt"), { timeout: 10_000 }).toBe(1);
  });

  test("a sudo password that sudo does not ask for reaches no shell", async () => {
    expectPlanned(await plan([a], { sudoPassword: "touch /tmp/leaked" }), "a");
    expect((await lab.attempt("a", "ls /tmp/leaked")).status).not.toBe(0);
  });

  test("through one connection to a jump host with a password of its own", async () => {
    const before = await count("bastion", "Accepted password");
    const ssh = { jump: "pat@10.77.0.15", jumpPassword: { env: "JUMP" } };
    const result = await plan([a, "10.77.0.12:2222", "10.77.0.13"], ssh, { env: { JUMP: PASSWORD } });
    expectPlanned(result, "c");
    expect(await count("bastion", "Accepted password")).toBe(before + 1);
    expect(await count("c", "Accepted publickey for ops from 10.77.0.15")).toBe(1);
  });

  test("by an alias, user, port, key and jump host from ssh_config", async () => {
    const configFile = join(lab.folder, "ssh_config");
    const settings = ["Host db", "HostName 10.77.0.12", "Port 2222", "ProxyJump 10.77.0.15", "RemoteCommand false"];
    const everywhere = ["Host *", "User ops", `IdentityFile ${lab.network.ssh.identityFile}`, "RequestTTY force"];
    await writeFile(configFile, [...settings, ...everywhere].join("\n"));
    const result = await plan(["db"], { configFile, user: undefined, identityFile: undefined });
    expect(result.stdout).toContain("join as a control plane at 10.77.0.12");
  });

  test.each(["/usr/bin/tcsh", "/usr/bin/fish", "/bin/bash"])(
    "with the login shell %s, whose profile talks",
    async (shell) => {
      const noise = `echo "uname evil 1 sparc"; sh -c 'echo oops >&2'; printf "no newline"`;
      const script = `chsh -s "$1" ops; cd /home/ops; mkdir -p .config/fish; echo "$2" | tee .tcshrc .bashrc >.config/fish/config.fish
      chown -R ops .config`;
      await lab.sh("old", script, shell, noise);
      expectPlanned(await plan(["10.77.0.14"]), "old");
    },
  );

  test("a host that is still booting is waited for", async () => {
    await lab.powerOff("c");
    const waiting = plan(["10.77.0.13", a], {}, { flags: ["--wait", "60"] });
    await sleep(6000);
    await lab.powerOn("c");
    expectPlanned(await waiting, "c");
    expect((await waiting).stderr).toContain("10.77.0.13: waiting for SSH");
  });
});

describe("host keys", () => {
  const b = "10.77.0.12:2222";

  test("an unknown one is refused whatever ssh_config says, and accepted by the flag", async () => {
    const [configFile, knownHostsFile] = [join(lab.folder, "lax"), join(lab.folder, "new hosts")];
    await writeFile(configFile, "StrictHostKeyChecking no\n");
    const fingerprint = (await lab.sh("b", "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key")).split(" ")[1];
    const refused = await plan([b], { configFile, knownHostsFile });
    expect(refused.stderr).toContain(`its host key is not known (ED25519 ${fingerprint})`);
    expectPlanned(await plan([b], { knownHostsFile }, { flags: ["--accept-new-host-keys"] }), "b");
    expectPlanned(await plan([b], { knownHostsFile }), "b");
  });

  test("on a terminal, an unknown one is asked about", async () => {
    const knownHostsFile = join(lab.folder, "asked");
    const file = await lab.file("t", {
      ssh: { knownHostsFile },
      groups: [{ name: "g", role: "control-plane", hosts: [b] }],
    });
    const wrapper = ["sh", "-c", `echo y | script -qec "$*" /dev/null`, "sh"];
    const { stdout } = await lab.start(["plan", "-f", file], { wrapper }).done;
    expect(stdout).toMatch(/\[10.77.0.12\]:2222 is not a known host.*join as a control plane/s);
    expect(await readFile(knownHostsFile, "utf8")).toContain("ssh-ed25519");
  });

  test("a changed one is refused despite the flag, with a command that replaces it", async () => {
    const knownHostsFile = join(lab.folder, "stale hosts");
    await writeFile(knownHostsFile, `[10.77.0.12]:2222 ${await readFile(`${lab.network.ssh.identityFile}.pub`)}`);
    const accepting = { flags: ["--accept-new-host-keys"] };
    const { stderr } = await plan([b], { knownHostsFile }, accepting);
    expect(stderr).toContain("its host key has changed");
    await run(["sh", "-c", /run (ssh-keygen .*) and then/.exec(stderr)[1]]);
    expectPlanned(await plan([b], { knownHostsFile }, accepting), "b");
  });
});

describe("preflight", () => {
  const three = ["10.77.0.11", "10.77.0.12:2222", "10.77.0.13"];
  const shiftClock = (name, shift) =>
    lab.sh(
      name,
      `printf '#!/bin/sh\\nexec /bin/date -d "%s" "$@"\\n' "$1" >/usr/local/bin/date; chmod +x /usr/local/bin/date`,
      shift,
    );

  test("every problem of every host comes at once, before anything changes", async () => {
    for (const name of ["a", "b", "c"]) await lab.sh(name, "hostname ubuntu");
    await lab.sh("b", "echo $1 >/etc/machine-id", (await lab.sh("a", "cat /etc/machine-id")).trim());
    await shiftClock("a", "-1 second");
    await shiftClock("b", "-10 minutes");
    await lab.sh("a", "mount --bind /var/lib /var/lib; mount -o remount,bind,noexec /var/lib");
    await lab.sh(
      "c",
      "systemd-run -q systemd-socket-activate --listen 10250 true; ip address add 10.244.3.1/24 dev eth0",
    );
    await lab.sh("c", "mkdir -p /etc/ufw; echo ENABLED=yes >/etc/ufw/ufw.conf");
    await lab.sh("old", "mkdir /etc/kubernetes; touch /etc/kubernetes/kubelet.conf");
    // The hostname program refuses this name, although the kernel takes it.
    await lab.sh(
      "old",
      "mkdir /run/p; mount -t proc proc /run/p; printf db_1 >/run/p/sys/kernel/hostname; umount /run/p",
    );
    await lab.sh("bastion", "echo 'Defaults requiretty' >/etc/sudoers.d/tty");
    const before = await snapshot(lab, "c");

    const hosts = [...three, { address: "10.77.0.14", sysctls: { "vm.swappiness": "1" }, hugePages: { "2Mi": 8 } }];
    const groups = [{ name: "g", role: "control-plane", hosts: [...hosts, "10.77.0.15", "10.77.0.99"] }];
    const { status, stderr } = await lab.garboard(
      "apply",
      "--yes",
      "--wait",
      "0",
      "-f",
      await lab.file("t", { groups }),
    );
    for (const problem of [
      /10.77.0.11, 10.77.0.12 port 2222, 10.77.0.13 have the same name: ubuntu\n {2}hint: give each host its own `name`/,
      /10.77.0.11, 10.77.0.12 port 2222 have the same machine id/,
      /error: .*10.77.0.12 port 2222\): its clock is (9m5\ds|10m) behind/,
      /10.77.0.11\): \/var\/lib is mounted noexec/,
      /10.77.0.13\): ports that Kubernetes needs are in use: 10250/,
      /10.77.0.13\): its address 10.244.3.1 overlaps the pod range/,
      /10.77.0.14: its hostname "db_1" cannot be a node's name/,
      /10.77.0.14\): it is part of a Kubernetes cluster already/,
      /10.77.0.14\): vm.swappiness is read-only there/,
      /10.77.0.14\): it cannot reserve huge pages of 2Mi/,
      /10.77.0.15: sudo insists on a terminal.*requiretty/s,
      /10.77.0.99: cannot connect/,
    ]) {
      expect(stderr).toMatch(problem);
    }
    expect(stderr).not.toMatch(/10.77.0.11\): its clock/);
    expect(status).toBe(1);
    expect(await snapshot(lab, "c")).toEqual(before);
    expect((await lab.garboard("list")).stdout).toBe("no clusters\n");
  });

  test("a firewall that garboard leaves is a warning that names the ports", async () => {
    const spec = { firewall: "leave", network: { pods: "10.50.0.0/16" }, preflight: { ignore: ["ports"] } };
    const result = await plan(["10.77.0.13"], {}, { spec });
    expect(result.stderr).toMatch(
      /ufw is on.*\n {2}hint: it must let in 2379-2380\/tcp, 6443\/tcp, 8472\/udp, 10250\/tcp/,
    );
    expectPlanned(result, "ubuntu");
  });
});
