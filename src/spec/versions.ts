/** The three numbers of `1.34.3`, `v1.34.3` or `3.5.16-0`. */
function numbersOf(version: string): number[] {
  return (/(\d+)\.(\d+)(?:\.(\d+))?/.exec(version) ?? []).slice(1).map((part) => Number(part ?? 0));
}

/** `3.5.16`, for `v3.5.16`, `3.5.16-0` or Debian's `3.5.16~ds1-4`. */
export function plainVersion(version: string): string {
  return numbersOf(version).join(".");
}

export function minorOf(version: string): number {
  return numbersOf(version)[1] ?? Number.NaN;
}

/** Negative if `a` is older than `b`. */
export function compareVersions(a: string, b: string): number {
  const other = numbersOf(b);
  return (
    numbersOf(a)
      .map((part, i) => part - (other[i] ?? part))
      .find(Boolean) ?? 0
  );
}
