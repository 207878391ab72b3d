# shellcheck shell=sh
# The facts of a control plane's scheduled backups. It starts no process.
backup_facts() {
  for backup in "$STATE"/backups/2*Z.tar "$STATE"/backups/2*Z.tar.age; do
    [ ! -f "$backup" ] || echo "backup ${backup##*/}"
  done
  for note in started digest progress backup-failure upload-failure; do
    [ -f "$STATE/schedule/$note" ] && IFS= read -r line <"$STATE/schedule/$note" && printf 'schedule %s %s\n' $note "$line"
  done
}
