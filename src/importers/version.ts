import { GarboardError } from "../errors.ts";
import { VERSION } from "../spec/fields.ts";
import { resolveImage } from "../spec/places.ts";
import { adviseOnSupport, isSupported, MINORS, proposedVersion } from "../spec/releases.ts";
import { DEFAULT_SOURCE } from "../spec/sources.ts";
import { minorOf } from "../spec/versions.ts";
import type { Draft, Tree } from "./draft.ts";

export interface VersionChoice {
  /** A Kubernetes version, in place of the file's. */
  kubernetes?: string | undefined;
  /** A cluster image, in place of the file's version. */
  image?: string | undefined;
}

const SUPPORTED = `garboard runs 1.${MINORS.oldest} to 1.${MINORS.newest}`;

function proposed(): string {
  return proposedVersion(DEFAULT_SOURCE, Date.now());
}

export function canRun(version: string): boolean {
  return VERSION.test(version) && isSupported(version);
}

export function checkChoice({ kubernetes, image }: VersionChoice): void {
  const refuse = (message: string, hint: string): never => {
    throw new GarboardError("invalid-option", message, { hint });
  };
  if (image === "") refuse("--image is empty", "name an archive, an OCI layout, or an image in a registry.");
  if (kubernetes === undefined) return;
  if (image !== undefined) refuse("both --kubernetes and --image are given", "keep one: an image has its own version.");
  if (!canRun(kubernetes))
    refuse(`Kubernetes ${kubernetes} is not supported`, `${SUPPORTED}. Write one such as ${proposed()}.`);
}

/** The fields of `spec` that say which Kubernetes to run. */
export function chooseVersion(draft: Draft, { kubernetes, image }: VersionChoice): Tree {
  const { field, text } = draft.version;
  const [own, wanted] = [text, kubernetes].map((version) => version?.replace(/^v/, ""));
  if (wanted === undefined && image === undefined) {
    if (own !== undefined && canRun(own)) {
      // The version stays, since the file may describe a running cluster that is to be adopted.
      for (const { message } of adviseOnSupport(own, Date.now()))
        draft.note(field, message, `for a new cluster, add --kubernetes ${proposed()}.`);
      return { kubernetes: field.as(own) };
    }
    const message =
      own === undefined
        ? "the file does not say which Kubernetes to run"
        : `Kubernetes ${own} is not supported: ${SUPPORTED}`;
    const hint = `choose one with --kubernetes VERSION, such as ${proposed()}, or --image PLACE.`;
    draft.problems.push({ message, at: field.at, hint });
    return {};
  }
  if (own !== undefined) {
    field.use();
    const hasSettings = Object.keys(draft.documents).length > 0 && minorOf(own) !== minorOf(wanted ?? "");
    const hint = hasSettings ? "check that the new version has the flags and settings that are carried." : undefined;
    if (own !== wanted) draft.note(field, `Kubernetes ${own} is replaced by ${wanted ?? "the image's"}`, hint);
  }
  // The result may be saved in any folder, so a path is made absolute.
  return image === undefined ? { kubernetes: wanted } : { image: resolveImage(process.cwd(), image) };
}
