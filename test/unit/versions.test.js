import { describe, expect, test } from "vitest";
import { guardUpgradePath, guardVersions } from "../../src/cluster/checks/upgrade.ts";
import { adviseOnSupport, MINORS, releaseOf } from "../../src/spec/releases.ts";
import { compareVersions } from "../../src/spec/versions.ts";
import { fileOf } from "../support/world.js";

const said = (problems) => problems.map(({ message, hint }) => `${message}: ${hint}`).join("\n");
const versions = (text) => ({ kubernetes: text.split(" ")[0], etcd: `${text.split(" ")[1]}-0` });
const minors = Array.from({ length: MINORS.newest - MINORS.oldest + 1 }, (_, i) => `1.${MINORS.oldest + i}.0`);

async function along(first, ...stops) {
  const file = await fileOf([1]);
  return said(guardUpgradePath(file, { cluster: file.cluster, ...first }, stops));
}

describe("etcd's upgrade path", () => {
  test.each([
    ["1.34.10 3.5.16", "1.34.9 3.5.16", /1.34.9, which is older/],
    ["1.33.4 3.5.21", "1.34.3 3.5.16", /runs etcd 3.5.21-0.*`versions: {etcd: 3.5.21}`/],
    ["1.33.4 3.5.26", "1.34.3 3.6.13", /cannot go straight .* Kubernetes 1.33.4 .*`versions: {etcd: 3.5.32}`/],
    ["1.33.4 3.5.16", "1.34.3 3.7.0", /`versions: {etcd: 3.5.32}`/],
    ["1.33.4 3.5.32", "1.34.3 3.7.0", /`versions: {etcd: 3.6.11}`/],
    ["1.36.1 3.6.8", "1.37.0 3.7.0", /`versions: {etcd: 3.6.11}`/],
    ["1.35.1 3.5.32", "1.36.0 3.5.32", /^Kubernetes 1.36.0 needs etcd 3.6/],
    ["1.33.4 3.5.32", "1.34.3 3.6.13", /^$/],
    ["1.34.9 3.6.4", "1.34.10 3.6.5", /^$/],
  ])("from %s to %s", async (from, to, expected) => {
    expect(await along(versions(from), versions(to))).toMatch(expected);
  });

  test("the hints lead from any release to the newest", async () => {
    for (const start of ["3.5.16", "3.5.26", "3.6.5", "3.6.8"]) {
      let running = versions(`1.35.0 ${start}`);
      const goal = versions("1.35.0 3.7.0");
      for (let hops = 0; await along(running, goal); hops++) {
        const stop = versions(`1.35.0 ${/\{etcd: (.*?)\}/.exec(await along(running, goal))[1]}`);
        expect([hops < 2, await along(running, stop)]).toEqual([true, ""]);
        running = stop;
      }
    }
  });

  test("an upgrade that a member has made is finished, and the oldest member decides whether one begins", async () => {
    const file = await fileOf([1]);
    const record = { cluster: file.cluster, ...versions("1.36.1 3.6.8"), upgrade: { kubernetes: "1.37.0" } };
    const to = versions("1.37.0 3.7.0");
    expect(guardUpgradePath(file, record, [to])).toEqual([]);
    expect(guardVersions(file, record, to, to)).toEqual([]);
    expect(said(guardVersions(file, record, versions("1.36.1 3.6.13"), to))).toMatch(/straight from 3.6.8-0/);
  });
});

test("the table of releases leads through every minor version with no stop, and nothing in it gets older", async () => {
  const [first, ...rest] = minors.map((kubernetes) => ({ kubernetes, ...releaseOf(kubernetes).versions }));
  expect(await along(first, ...rest)).toBe("");
  for (const [i, later] of rest.entries()) {
    const older = Object.keys(later).filter((key) => compareVersions(later[key], (rest[i - 1] ?? first)[key]) < 0);
    expect(older).toEqual([]);
  }
});

test.each([
  ["1.34.3", "2026-10-27T23:59Z", /^$/],
  ["1.34.3", "2026-10-28", /^Kubernetes 1.34 reached its end of support on 2026-10-27.*move to 1.35 or later/],
  ["1.29.4", "2027-03-01", /on 2025-02-28.*move to 1.36 or later/],
  ["1.36.5", "2027-03-01", /^$/],
  ["1.36.5", "2099-01-01", /install a newer garboard/],
])("the support of %s on %s", (kubernetes, day, expected) => {
  expect(said(adviseOnSupport(kubernetes, Date.parse(day)))).toMatch(expected);
});
