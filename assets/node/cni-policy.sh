#!/bin/sh
# The last CNI plugin of the built-in network. It leaves the runtime's request for the node agent, and returns the agent's
# answer, which comes once the pod's NetworkPolicy rules are in the kernel. No container of the pod starts before that.
set -eu
PATH=/usr/bin:/bin:$PATH
FOLDER=/run/garboard/policy
request=$FOLDER/requests/${CNI_CONTAINERID:-} answer=$FOLDER/answers/${CNI_CONTAINERID:-}

case $CNI_COMMAND in
  VERSION) echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}' ;;
  DEL) rm -f "$request" "$answer" ;;
  ADD)
    umask 077
    [ -d $FOLDER/requests ] || mkdir -p $FOLDER/requests
    [ ! -e "$answer" ] || rm "$answer"
    { printf '%s\n' "${CNI_ARGS:-}" && cat; } >"$request.new"
    mv "$request.new" "$request"
    # 30 seconds in all.
    looks=0
    while [ $((looks += 1)) -le 240 ]; do
      [ ! -e "$answer" ] || exec cat "$answer"
      if [ $looks -le 100 ]; then sleep 0.02; else sleep 0.2; fi
    done
    echo '{"cniVersion": "1.0.0", "code": 11, "msg": "the node agent has not applied NetworkPolicy to this pod: see journalctl -u garboard-watcher on its node"}'
    exit 1
    ;;
esac
