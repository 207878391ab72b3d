import { mkdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { mapAtOnce } from "../dist/os/parallel.js";
import { account, namespace, PORTS, pod, policy } from "../test/support/policy/draw.js";
import { Rig } from "../test/support/policy/rig.js";
import { run, start } from "../test/support/run.js";
import { median, report } from "./measure.js";

// NetworkPolicy with a real API server, two agents and the kernel. Three pods are real. The others are objects, 100 to a
// node and 100 to a namespace, and the two real nodes have their share.

const FULL = 50;
const APPS = 19;
const app = (name) => ({ podSelector: { matchLabels: { app: name } } });
const times = (n) => Array.from({ length: n }, (_, i) => i);

/** 20 for a namespace. Each app admits its neighbour and the monitoring pods, of which every node has one. */
function policiesOf(name) {
  const monitors = { namespaceSelector: {}, ...app("monitor") };
  const ofApp = (i) => ({
    ...app(`app-${i}`),
    policyTypes: ["Ingress", "Egress"],
    ingress: [
      { from: [app(`app-${(i + 1) % APPS}`)], ports: [{ port: 7000, endPort: 7003 }] },
      { from: [monitors], ports: [{ port: "metrics" }] },
    ],
    egress: [
      { to: [app(`app-${(i + APPS - 1) % APPS}`)] },
      { to: [{ ipBlock: { cidr: "198.51.100.0/24", except: [`198.51.100.${i}/32`] } }], ports: [{ port: 443 }] },
    ],
  });
  const closed = policy(name, "closed", { policyTypes: ["Ingress", "Egress"] });
  return [closed, ...times(APPS).map((i) => policy(name, `app-${i}`, ofApp(i)))];
}

/** Each step adds a node with 100 pods, and a namespace with 20 policies. A node's pods are spread over the namespaces. */
async function grow(rig, from, to) {
  const steps = times(to).slice(from);
  for (const n of steps) {
    if (n > 1) await rig.addNode(`node-${n}`, n + 1);
    for (const make of [namespace, account]) await rig.api.apply(make(`team-${n}`));
  }
  await mapAtOnce(16, times(steps.length * 100), async (k) => {
    const [n, i] = [steps[Math.floor(k / 100)], k % 100];
    const labels = { app: i === 0 ? "monitor" : `app-${(n + i) % APPS}`, "pod-template-hash": "5d8f7c9b6d" };
    const settings = { labels, ports: [{ name: "metrics", containerPort: 9090 }] };
    const object = pod(
      `team-${steps[(n + i) % steps.length]}`,
      `pod-${n}-${i}`,
      ["a", "b"][n] ?? `node-${n}`,
      settings,
    );
    await rig.report(await rig.create(object), [`10.244.${n + 1}.${100 + i}`, `fd00:1:0:${n + 1}::${100 + i}`]);
  });
  await mapAtOnce(
    16,
    steps.flatMap((n) => policiesOf(`team-${n}`)),
    (one) => rig.api.apply(one),
  );
}

/** Dials every 20 ms. Resolves to a function that makes a change, and gives the milliseconds until a connection works. */
async function untilOpen(from, to, port) {
  const dial = `
    const [port, host] = process.argv.slice(1);
    setInterval(() => net.connect(port, host, () => (console.log(Date.now()), process.exit())).on("error", () => {}), 20);
    setTimeout(() => process.exit(1), 60000);
    console.error("dialling");`;
  const dialler = start(from.inside(process.execPath, "-e", dial, String(port), to.addresses[0]));
  await dialler.until(/dialling/);
  return async (change) => {
    const begun = Date.now();
    await change();
    const took = Number((await dialler.done).stdout || Infinity) - begun;
    if (took < 0) throw new Error("it was open before the change");
    return took;
  };
}

async function untilReaches(from, to, port, wanted) {
  while ((await from.prober.reaches(to.addresses[0], { port })) !== wanted) await sleep(50);
}

/** A pod's new label has the longest way: through a control plane, and back through the API to the other node. */
async function timeChanges(rig, rounds, { far, server }) {
  const path = `/api/v1/namespaces/team-0/pods/${far.name}`;
  const relabel = (value) => rig.api.patch(path, { metadata: { labels: { app: value } } });
  const extra = { ...app("app-0"), ingress: [{ from: [app("app-1")], ports: [{ port: 7000 }] }] };
  const ofServer = policiesOf("team-0")[1];
  const took = { "a pod's label": [], "a policy": [] };
  for (const _ of times(rounds)) {
    await relabel("none");
    await untilReaches(far, server, PORTS[0], false);
    took["a pod's label"].push(await (await untilOpen(far, server, PORTS[0]))(() => relabel("app-1")));
    await rig.api.apply({ ...ofServer, spec: { ...ofServer.spec, ingress: [] } });
    await untilReaches(far, server, PORTS[0], false);
    const change = () => rig.api.apply({ ...ofServer, spec: { ...ofServer.spec, ...extra } });
    took["a policy"].push(await (await untilOpen(far, server, PORTS[0]))(change));
    await rig.api.apply(ofServer);
  }
  return took;
}

async function peakMegabytes({ child }) {
  return (/VmHWM:\s*(\d+)/.exec(await readFile(`/proc/${child.pid}/status`, "utf8"))[1] * 1024) / 1e6;
}

/** Of one TCP connection that carries 300 MiB, in such transfers a millisecond. */
async function throughput(from, to) {
  const sink = `$l = IO::Socket::INET->new(LocalPort => 7003, LocalAddr => shift, Listen => 1, ReuseAddr => 1) or die $!;
    print STDERR "listening"; $c = $l->accept; 1 while sysread $c, $b, 1 << 20`;
  const source = `$c = IO::Socket::INET->new(shift . ":7003") or die $!; $b = "x" x (1 << 20); syswrite $c, $b for 1 .. 300`;
  const perl = (actor, script) => actor.inside("perl", "-MIO::Socket::INET", "-e", script, to.addresses[0]);
  const listener = start(perl(to, sink));
  await listener.until(/listening/);
  const begun = performance.now();
  await run(perl(from, source));
  await listener.done;
  return 1 / (performance.now() - begun);
}

/** The rig routes between its nodes. A cluster's pods go through VXLAN. */
const TUNNEL = `
  ip link set eth0 mtu 1550; ip link add garboard0 up type vxlan id 1 remote 10.0.0.$1 dstport 8472 dev eth0
  ip address add 10.244.$0.0/32 dev garboard0; ip route replace 10.244.$1.0/24 via 10.244.$1.0 dev garboard0 onlink`;

/** With the agents stopped, the nodes' tables are taken off their hooks and put back in turn. */
async function compareThroughput(rig, rounds, { near, far, server }) {
  for (const client of [near, far]) await untilReaches(client, server, PORTS[3], true);
  // An agent saves its rules just after it has loaded them.
  await sleep(3000);
  server.prober.stop();
  for (const node of ["a", "b"]) await rig.stopAgent(node);
  const onNodes = (script) => Promise.all(["a", "b"].map((node) => rig.sh(node, script)));
  // kube-proxy's rules have connections tracked on every node.
  await onNodes("nft 'table inet proxy { chain c { type filter hook forward priority 0; ct state invalid drop; }; }'");
  await Promise.all([rig.sh("a", TUNNEL, "1", "2"), rig.sh("b", TUNNEL, "2", "1")]);
  const speeds = async (isOn) => {
    const flags = isOn ? "" : "{ flags dormant; }";
    await onNodes(`nft 'add table inet garboard-policy ${flags}; add table bridge garboard-policy ${flags}'`);
    return [await throughput(near, server), await throughput(far, server)];
  };
  const ratios = { "on one node": [], "across nodes": [] };
  for (const round of times(rounds)) {
    const isOnFirst = round % 2 === 0;
    const pair = [await speeds(isOnFirst), await speeds(!isOnFirst)];
    const [on, off] = isOnFirst ? pair : pair.reverse();
    for (const [i, all] of Object.values(ratios).entries()) all.push(on[i] / off[i]);
  }
  await speeds(true);
  if (await far.prober.reaches(near.addresses[0])) throw new Error("the rules were not on");
  await speeds(false);
  if (!(await far.prober.reaches(near.addresses[0]))) throw new Error("the rules were not off");
  for (const [where, all] of Object.entries(ratios))
    report(`throughput ${where}: ratio ${median(all).toFixed(2)}`, median(all) >= 0.9, "at least 0.9");
}

export async function benchPolicy(rounds, folder) {
  await mkdir(folder, { recursive: true });
  const rig = new Rig();
  rig.onLog = console.error;
  try {
    await rig.start(folder);
    await grow(rig, 0, FULL / 10);
    const real = (name, node, label, last) => rig.run(pod("team-0", name, node, { labels: { app: label } }), last);
    const actors = {
      server: await real("server", "b", "app-0", 10),
      near: await real("near", "b", "app-1", 11),
      far: await real("far", "a", "app-1", 12),
    };
    const sizes = [];
    for (const size of [FULL / 10, FULL]) {
      for (const node of ["a", "b"]) await rig.stopAgent(node);
      await grow(rig, FULL / 10, size);
      for (const node of ["a", "b"]) rig.startAgent(node);
      const last = `10.244.${size}.199 `;
      while (!(await rig.sh("b", "cat /run/garboard/policy/rules.nft")).includes(last)) await sleep(500);
      await timeChanges(rig, 1, actors);

      const took = await timeChanges(rig, rounds, actors);
      const memory = await Promise.all(["a", "b"].map((node) => peakMegabytes(rig.agents[node])));
      const title = `${size * 20} policies, ${size * 100} pods`;
      for (const [what, all] of Object.entries(took)) {
        const most = Math.max(...all);
        report(`${title}: ${what} takes effect in ${median(all)} ms, at most ${most}`, most <= 2000, "2 s");
      }
      console.log(
        `${title}: peak memory ${memory[0].toFixed(0)} MB on a control plane, ${memory[1].toFixed(0)} on a worker`,
      );
      sizes.push({ time: median(Object.values(took).flat()), memory: Math.max(...memory) });
    }
    for (const key of ["time", "memory"]) {
      const growth = sizes[1][key] / sizes[0][key];
      report(`ten times the objects: ${growth.toFixed(1)} times the ${key}`, growth <= 10, "at most 10");
    }
    await compareThroughput(rig, 10 * rounds, actors);
  } finally {
    await rig.stop();
  }
}
