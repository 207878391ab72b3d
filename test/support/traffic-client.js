// Runs inside a lab's network. Stores numbered ConfigMaps and calls a Service, and notes each answer in a file.
// Arguments: that file, the API's address, the file of CAs to trust, and the Service's URL. TOKEN is the credential.
import { appendFileSync, readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";

const [log, api, caFile, service] = process.argv.slice(2);

/** One request at a time, each on a new connection, given up after two seconds. */
async function keepCalling(kind, send) {
  for (let n = 1; ; n++) {
    const status = await new Promise((resolve) => {
      const options = { agent: false, signal: AbortSignal.timeout(2000) };
      send(n, options, (response) => resolve(response.resume().statusCode)).on("error", () => resolve(0));
    });
    if (status === 200 || status === 201) appendFileSync(log, `${kind} ${n} ${Date.now()}\n`);
    await sleep(250);
  }
}

keepCalling("service", (_, options, done) => http.get(service, options, done));
keepCalling("api", (n, options, done) => {
  const headers = { authorization: `Bearer ${process.env.TOKEN}`, "content-type": "application/json" };
  return https
    .request(
      `https://${api}/api/v1/namespaces/traffic/configmaps`,
      { ...options, method: "POST", headers, ca: readFileSync(caFile) },
      done,
    )
    .end(JSON.stringify({ metadata: { name: `write-${n}` } }));
});
