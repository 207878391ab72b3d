import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { resolvePath } from "../os/files.ts";
import { parseReference } from "./reference.ts";

// A place is an absolute path or a URL.

export function isUrl(place: string): boolean {
  return /^(https?|oci):\/\//.test(place);
}

/** `base` is a folder, or the URL of the document that names the place. What a URL names is never on this machine. */
export function resolvePlace(base: string, written: string): string {
  if (isUrl(written)) return written;
  return isUrl(base) ? new URL(written.replace(/^[a-z][\w+.-]*:/i, "./$&"), base).href : resolvePath(base, written);
}

/** An absolute path, or the name as it is. It is a name if it has a tag or a digest, and there is no such file. */
export function resolveImage(folder: string, written: string): string {
  const path = resolvePath(folder, written);
  const name = written.replace(/^(docker|oci):\/\//, "");
  const { tag, digest } = parseReference(name) ?? {};
  return (tag ?? digest) && !existsSync(path) ? name : path;
}

/** For a field that takes a key's path or the key itself. */
export function isPem(written: string): boolean {
  return written.startsWith("-----BEGIN ");
}

export function isImageName(resolved: string): boolean {
  return !isAbsolute(resolved);
}

/** A URL without its password, query and fragment, which may hold secrets. */
export function showPlace(place: string): string {
  return isUrl(place) ? place.replace(/(?<=\/\/)[^/]*@/, "").replace(/[?#].*/, "") : place;
}
