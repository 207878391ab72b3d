# shellcheck shell=sh
# Tells a running API proxy of a new list of control planes.
lock backends
sh "$SCRIPTS/backends.sh" reload
clean backends
