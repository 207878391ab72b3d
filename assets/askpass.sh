#!/bin/sh
# SSH_ASKPASS: carries ssh's question to garboard over a private socket, and prints the answer.
exec "$GARBOARD_NODE" -e '
  const socket = require("node:net").connect(process.env.GARBOARD_ASKPASS);
  socket.end(process.argv[1]).pipe(process.stdout);
' -- "$1"
