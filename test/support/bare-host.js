import { realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { start } from "./run.js";

const own = (name) => realpathSync(fileURLToPath(new URL(`../../${name}`, import.meta.url)));

// After pivot_root, all that is left of this machine is a read-only view of its programs.
const ENTER = `
  mount -t tmpfs root /mnt
  cd /mnt
  mkdir -p usr etc/alternatives proc dev run tmp opt var/lib var/log data old garboard/assets garboard/dist garboard/node_modules
  for name in bin sbin lib lib64; do ln -s usr/$name $name; done
  touch dev/null dev/zero garboard/node
  echo '{"type": "module"}' >garboard/package.json
  view() { mount --bind -o ro "$1" "$2"; }
  view /usr usr
  view /etc/alternatives etc/alternatives
  view "$1" garboard/assets
  view "$2" garboard/dist
  view "$3" garboard/node_modules
  view "$4" garboard/node
  for name in null zero; do mount --bind /dev/$name dev/$name; done
  for name in local libexec; do mount -t tmpfs $name usr/$name; done
  mount -t proc proc proc
  pivot_root . old
  umount --lazy old
  mount --make-rshared /
  cd /
  mkdir /usr/local/bin
  printf '#!/bin/sh\\n[ "$1" != is-active ]\\n' >/usr/local/bin/systemctl
  chmod +x /usr/local/bin/systemctl
  exec sh -es`;

/** `step NAME ARGUMENTS...` runs a step as hosts do, and `shared SCRIPT` runs lines after common.sh. */
const PRELUDE = `
  export PATH=/usr/local/bin:/usr/sbin:/usr/bin STEPS=/garboard/assets/steps VERBOSITY=0
  step() {
    script=$STEPS/$1.sh
    shift
    sh -c '. $STEPS/common.sh; for name in $(sed -n "s/^# uses: //p" "$0"); do . $STEPS/$name.sh; done; . "$0"' "$script" "$@" </dev/null
  }
  shared() { sh -c ". $STEPS/common.sh; $1" </dev/null; }
  write() { mkdir -p "\${1%/*}/" && printf %s "$2" >"$1"; }`;

/**
 * Runs a script as root on a host that is only a throwaway root in namespaces of its own. No service runs there, and
 * its systemctl says so. Mounts propagate, as under systemd.
 */
export function onBareHost(script) {
  const namespaces = ["--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child"];
  const views = [own("assets"), own("dist"), own("node_modules"), process.execPath];
  return start(["unshare", ...namespaces, "sh", "-ec", ENTER, "sh", ...views], { input: `${PRELUDE}\n${script}\n` })
    .done;
}
