// The agent's two reconcilers for NetworkPolicy, with a token and a socket in place of a node's files and proxy.
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { runReconcilers } from "../../../dist/agent/agent.js";
import { networkPolicy } from "../../../dist/agent/policy/enforcer.js";
import { podLists } from "../../../dist/agent/policy/publisher.js";
import { KubeClient } from "../../../dist/kube/client.js";

const { settings, socket, token, caFile } = JSON.parse(process.env.AGENT);
const { signal } = new AbortController();
const credentials = { read: async () => ({ ca: readFileSync(caFile) }), token: () => token, serverName: "127.0.0.1" };
const limits = { sockets: Infinity, timeout: 60_000 };
const client = new KubeClient([{ name: "api", open: async () => connect(socket) }], credentials, signal, limits);
runReconcilers(
  [networkPolicy, podLists],
  { settings, log: console.error, api: { kubelet: client, admin: client } },
  signal,
);
