# shellcheck shell=sh
# Prints the end of a unit's log. Argument: the unit.
journalctl --unit "$1" --lines 12 --output cat --no-pager | cut -c 1-400
