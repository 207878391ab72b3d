import type { Evidence } from "./evidence.ts";

// etcd's log and the errors that its clients get word this differently.
const REFUSED = /database space exceeded|etcdserver: no space|alarm"?:"?NOSPACE/;
const DISARMED = /alarm disarmed.*NOSPACE/;
/** An API server keeps trying to write, and one that fails is started again within five minutes. */
const RECENT = 15 * 60_000;

/**
 * Whether etcd's NOSPACE alarm is on now. Logs still show an alarm that was disarmed, so only the latest line counts.
 */
export function isOverQuota({ hosts, now }: Evidence): boolean {
  const mentions = hosts.flatMap(({ facts, sections }) =>
    [sections["pods/etcd"], sections["pods/kube-apiserver"]]
      .flatMap((log) => log?.split("\n") ?? [])
      .filter((line) => REFUSED.test(line))
      .map((line) => {
        // The runtime starts each line with the host's time.
        const time = Date.parse(line.slice(0, line.indexOf(" "))) - (facts?.clockSkew ?? 0) * 1000;
        return { time, isOn: !DISARMED.test(line) };
      }),
  );
  const recent = mentions.filter(({ time }) => now - time < RECENT);
  return recent.sort((a, b) => a.time - b.time).at(-1)?.isOn ?? false;
}
