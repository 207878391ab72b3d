// Publishes a local cluster's API. It runs inside the cluster's network, and listens on descriptor 3, a socket that
// was opened outside. Argument: a JSON file with the API servers, read again for each connection.
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";

let lastGood;

function forward(client, [server, ...others]) {
  if (!server || client.destroyed) return client.destroy();
  const upstream = connect({ ...server, timeout: 1000, noDelay: true, keepAlive: true, keepAliveInitialDelay: 2000 });
  const tryNext = () => forward(client, others);
  upstream.on("error", () => {});
  upstream.once("timeout", () => upstream.destroy());
  upstream.once("close", tryNext);
  upstream.once("connect", () => {
    lastGood = server.host;
    upstream.setTimeout(0).off("close", tryNext);
    upstream.once("close", () => client.destroySoon());
    client.once("close", () => upstream.destroy());
    client.pipe(upstream).pipe(client);
  });
}

createServer({ noDelay: true }, (client) => {
  client.on("error", () => {});
  const { servers } = JSON.parse(readFileSync(process.argv[2], "utf8"));
  forward(
    client,
    servers.toSorted((a, b) => (b.host === lastGood) - (a.host === lastGood)),
  );
}).listen({ fd: 3 });
