// What a rehearsal builds its twin on, whichever provider the cluster has.

export { type IsolatedHost, IsolatedMachines } from "./local/isolated.ts";
