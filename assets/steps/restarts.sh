# shellcheck shell=sh
# Notes restarts that a change needs and that its files do not name. Argument: what must restart, with commas between them.
lock files
dirty "$1"
