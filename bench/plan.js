import { setTimeout as sleep } from "node:timers/promises";
import { run, succeeded } from "../test/support/run.js";
import { measure } from "./cpu.js";
import { create } from "./create.js";
import { compareCosts, onFreshHosts, report, settle } from "./measure.js";

const RUNS_A_ROUND = 5;

/** Both sides log in afresh, as the same user. */
export function benchPlan(rounds) {
  return onFreshHosts(async (lab) => {
    const { file } = await create(lab);
    await settle(lab);
    // A new cluster is busy for a while.
    await sleep(10_000);
    const { identityFile, knownHostsFile } = lab.network.ssh;
    const options = ["-F", "/dev/null", "-i", identityFile, "-o", `UserKnownHostsFile=${knownHostsFile}`];
    const ssh = (host) => run(lab.network.inside("ssh", ...options, `ops@${lab.address(host)}`, "true"));
    const [plans, logins] = [[], []];
    for (let i = 0; i < rounds * RUNS_A_ROUND; i++) {
      // With anything to change, its status would be 2.
      plans.push(await measure(async () => succeeded(await lab.garboard("plan", "-f", file))));
      logins.push(await measure(() => Promise.all([...lab.machines.keys()].map(ssh))));
    }
    const ratio = compareCosts({ plan: plans, "ssh true": logins });
    report(`no-change plan of 5 hosts: ratio ${ratio.toFixed(2)}`, ratio <= 2, "at most 2");
  });
}
