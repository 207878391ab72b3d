# shellcheck shell=sh
# uses: own-settings
# Copies an adopted node's own settings and certificates, before a take-over replaces any of them.
lock files
copy=$STATE/before-take-over
install -d -m 700 "$copy"
# A second attempt renews the copy, and keeps the files that the first has since removed.
{
  own_settings
  find /etc/kubernetes/ /var/lib/kubelet/pki/ -maxdepth 3 ! -type d ! -path '/etc/kubernetes/tmp/*' ! -path "$CONFIG/*"
} | sort -u | while IFS= read -r path; do
  [ ! -f "$path" ] || cp -pL --parents --remove-destination -- "$path" "$copy"
done
sync -f "$copy"
