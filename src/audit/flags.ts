import type { Flags } from "../cluster/take-over/flags.ts";
import type { Settings } from "../spec/kubeadm-documents.ts";
import { POD_SECTIONS, type StaticPod } from "../spec/overrides.ts";
import {
  eachProcess,
  fail,
  isTrue,
  itemsOf,
  lastValue,
  type NodeControl,
  onHost,
  PASS,
  unknown,
  type Verdict,
  worst,
} from "./control.ts";
import { readSettings } from "./host.ts";

// Controls on the flags of a static pod.

/** `read` gives the file that a flag names. */
export type FlagCheck = (flags: Flags, read: (flag: string) => Settings | undefined) => Verdict;

/** Both the running process and its manifest must pass, since the kubelet is about to bring that into force. */
export function flagControl(program: StaticPod): (id: string, title: string, check: FlagCheck) => NodeControl {
  const hint = `correct it in the ClusterConfiguration's ${POD_SECTIONS[program].join(".")}.extraArgs. \`garboard apply\` undoes an edit by hand.`;
  return (id, title, check) => {
    const judge = onHost((host) => {
      const running = eachProcess(host, program, ({ flags, texts }) =>
        check(flags, (flag) => readSettings(texts.get(lastValue(flags, flag) ?? ""))),
      );
      const manifest = host.manifests.get(program);
      // etcd's variables and files are known only of the process.
      const next = manifest && program !== "etcd" ? check(manifest, () => undefined) : PASS;
      return next.result === "fail" ? worst([running, fail(`in its manifest, ${next.message}`)]) : running;
    });
    return { id, title, hint, judge, on: program === "etcd" ? "etcd" : "control-planes" };
  };
}

export function shown(flags: Flags, name: string): string {
  return `--${name} is ${flags.get(name)?.join() || "not set"}`;
}

export function value(name: string, isRight: (value: string | undefined) => boolean): FlagCheck {
  return (flags) => (isRight(lastValue(flags, name)) ? PASS : fail(shown(flags, name)));
}

export function set(...names: string[]): FlagCheck {
  return (flags, read) => worst(names.map((name) => value(name, Boolean)(flags, read)));
}

/** `usual` is what the program does without the flag. */
export function is(name: string, wanted: boolean, usual: boolean): FlagCheck {
  return value(name, (found) => isTrue(found ?? usual) === wanted);
}

export function atLeast(name: string, least: number): FlagCheck {
  return value(name, (found) => Number(found) >= least);
}

export function lists(name: string, item: string, wanted = true): FlagCheck {
  return (flags) => (itemsOf(flags, name).includes(item) === wanted ? PASS : fail(shown(flags, name)));
}

/** Judges the file that `flag` names, and without that flag, `otherwise`. */
export function byFile(flag: string, judge: (settings: Settings) => Verdict, otherwise: FlagCheck): FlagCheck {
  return (flags, read) => {
    if (!lastValue(flags, flag)) return otherwise(flags, read);
    const settings = read(flag);
    return settings ? judge(settings) : unknown(`${lastValue(flags, flag)} cannot be read`);
  };
}
