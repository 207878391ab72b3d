// The Linux security modules that could confine a host's pods.

export interface Confinement {
  /** Undefined unless SELinux has a policy loaded. */
  selinux?: "enforcing" | "permissive" | undefined;
  /** Whose rules for containers that policy has: those of RHEL's package, or the reference policy's, as on Debian. */
  selinuxPolicy?: "container-selinux" | "reference" | undefined;
  /** Undefined unless the kernel has AppArmor on. Without the parser, containerd silently loads no profile. */
  apparmor?: "ready" | "no-parser" | undefined;
}

/** `values` gives the lines of facts.sh that have a key. A container host can use neither module. */
export function parseConfinement(values: (key: string) => string[]): Confinement {
  if (values("container").length > 0) return {};
  const [enforce] = values("selinux");
  const contexts = values("selinux-context");
  const [apparmor] = values("apparmor");
  return {
    ...(enforce && { selinux: enforce === "1" ? "enforcing" : "permissive" }),
    ...(contexts.includes("object_r:spc_user_t") && { selinuxPolicy: "reference" }),
    ...(contexts.includes("system_r:container_runtime_t") && { selinuxPolicy: "container-selinux" }),
    ...(apparmor && { apparmor: apparmor === "ready" ? "ready" : "no-parser" }),
  };
}
