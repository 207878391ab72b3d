import type { Problem } from "../errors.ts";
import { isRecord } from "../os/data.ts";
import { readKubeletFields, type Settings, withYamlTypes } from "./kubeadm-documents.ts";
import { unusableSettings } from "./kubeadm-rules.ts";
import { faultInContainerdSettings, readPatch } from "./overrides.ts";
import { Reader } from "./rule-reader.ts";
import { checkRuntimes, type Runtimes } from "./runtimes.ts";
import type { GroupDocument } from "./schema.ts";
import { type Path, partOf, type SourceDocument } from "./yaml.ts";

// What a group or a host passes on to its kubelet and its containerd. The schema takes these as free maps.

export function checkNodeSettings(document: SourceDocument): Problem[] {
  const file = new Reader(document);
  const owners = [...file.groups(), ...file.hosts()];
  checkRuntimes(file, owners);
  for (const owner of owners) {
    const fields = partOf(document, ["spec", ...owner, "kubelet"]);
    if (isRecord(fields.value)) {
      const kubelet = readKubeletFields(fields, file.problems);
      file.problems.push(...unusableSettings({ kubelet }));
    }
    const patch = [...owner, "overrides", "containerd", "patch"];
    const fault = faultInContainerdSettings(readPatch("containerd", file.text(...patch)) ?? {});
    if (fault) file.report(patch, `this patch ${fault.message}`, fault.hint);
  }
  return file.problems;
}

/** Gives the parsed groups and hosts the numbers and booleans that the schema has left as text. */
export function typeNodeSettings(groups: GroupDocument[], document: SourceDocument): void {
  const retype = (owner: { kubelet?: Settings | undefined; runtimes?: Runtimes | undefined }, path: Path): void => {
    owner.kubelet &&= readKubeletFields(partOf(document, [...path, "kubelet"]), []);
    for (const [name, runtime] of Object.entries(owner.runtimes ?? {})) {
      runtime.options &&= withYamlTypes(partOf(document, [...path, "runtimes", name, "options"]));
    }
  };
  for (const [i, group] of groups.entries()) {
    retype(group, ["spec", "groups", i]);
    for (const [j, host] of (group.hosts ?? []).entries()) {
      if (typeof host !== "string") retype(host, ["spec", "groups", i, "hosts", j]);
    }
  }
}
