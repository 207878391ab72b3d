# shellcheck shell=sh
# uses: own-settings
# Prints what a take-over would replace on an adopted node, one "name text" a line, both in base64, and changes nothing.
show() { printf '%s %s\n' "$(printf %s "$1" | base64 -w0)" "$(base64 -w0)"; }

own_settings | sort -u | while IFS= read -r path; do
  case $path in *.key) continue ;; esac
  source=$path
  # A restore removes the manifests before it takes the node over.
  case $path in "$MANIFESTS"/*) [ -f "$path" ] || source=$STATE/before-take-over$path ;; esac
  [ ! -f "$source" ] || show "$path" <"$source"
done
for unit in kubelet containerd; do unit_files $unit | show "$unit units"; done
program=$(readlink "/proc/$(systemctl show --property MainPID --value containerd)/exe") || program=containerd
{ "$program" config default || containerd config default; } 2>/dev/null | show "containerd defaults"
for name in ca.crt ca.key front-proxy-ca.crt front-proxy-ca.key etcd/ca.crt etcd/ca.key sa.key sa.pub; do
  [ ! -f "$PKI/$name" ] || tr -d ' \t\r\n' <"$PKI/$name" | sha256sum | show "digest $PKI/$name"
done
