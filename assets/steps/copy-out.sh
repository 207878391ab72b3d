# shellcheck shell=sh
# Writes something that the host holds to standard output, and changes nothing.
# Arguments: "file" and its path, or "image", its reference and its platform.
case $1 in
  file) cat -- "$2" ;;
  image) ctr -n k8s.io images export --platform "$3" - "$2" || fail "containerd cannot export $2" ;;
esac
