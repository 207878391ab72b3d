import { setTimeout as sleep } from "node:timers/promises";
import { Lab } from "../test/support/lab.js";
import { run } from "../test/support/run.js";
import { checkWorkload } from "../test/support/workload.js";
import { countCpu, describeCost, measure } from "./cpu.js";

export const PLANES = ["cp-1", "cp-2", "cp-3"];
export const WORKERS = ["w-1", "w-2"];

/** Lends `use` five fresh hosts. The cluster that it leaves must carry a workload, which `checkWorkload` tries with `options`. */
export async function onFreshHosts(use, options) {
  countCpu();
  const lab = new Lab();
  try {
    const result = await use(await lab.up([...PLANES, ...WORKERS]));
    await checkWorkload(lab.kubectl, options);
    return result;
  } finally {
    await lab.down();
  }
}

const READINESS = '{range .items[*]}{.status.conditions[?(@.type=="Ready")].status}{"\\n"}{end}';

/** `kubectl wait` would take the objects one by one, at five requests a second, and go on for seconds after all are Ready. */
export async function settle(lab) {
  const end = Date.now() + 300_000;
  const states = () => lab.kubectl(["-n", "kube-system", "get", "nodes,pods", `-o=jsonpath=${READINESS}`]);
  while (!/^(True\n)+$/.test(await states())) {
    if (Date.now() > end) throw new Error(await lab.kubectl(["-n", "kube-system", "get", "nodes,pods"]));
    await sleep(500);
  }
}

/** The clock stops when every node and every system pod is Ready. */
export async function timed(name, lab, work) {
  await run(["sync"]);
  const cost = await measure(async () => {
    await work();
    await settle(lab);
  });
  console.log(`${name}: ${describeCost(cost)}`);
  return cost;
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function report(what, isMet, target) {
  console.log(`${what} (target: ${target})${isMet ? "" : " MISSED"}`);
  if (!isMet) process.exitCode = 1;
}

export function medianCost(costs) {
  return Object.fromEntries(Object.keys(costs[0]).map((key) => [key, median(costs.map((cost) => cost[key]))]));
}

/** Prints the medians of two sides, and returns the first one's time divided by the second one's. */
export function compareCosts(sides) {
  for (const [name, costs] of Object.entries(sides)) {
    console.log(`${name}, median of ${costs.length}: ${describeCost(medianCost(costs))}`);
  }
  const [first, second] = Object.values(sides).map(medianCost);
  return first.seconds / second.seconds;
}

/**
 * Runs the two sides in turn. Each resolves to a cost for each of the `targets`, which map a title to the largest ratio of
 * the medians that will do.
 */
export async function compareEach(targets, rounds, garboard, kubeadm) {
  const [ours, theirs] = [[], []];
  for (let round = 0; round < rounds; round++) {
    ours.push(await onFreshHosts(garboard));
    theirs.push(await onFreshHosts(kubeadm));
  }
  for (const [i, [what, most]] of Object.entries(targets).entries()) {
    const column = (rows) => rows.map((costs) => costs[i]);
    const ratio = compareCosts({ garboard: column(ours), "plain kubeadm": column(theirs) });
    report(`${what}: ratio ${ratio.toFixed(2)}`, ratio <= most, `at most ${most}`);
  }
}

/** The same, for sides that resolve to one cost. */
export function compare(what, rounds, most, ...sides) {
  return compareEach({ [what]: most }, rounds, ...sides.map((side) => async (lab) => [await side(lab)]));
}
