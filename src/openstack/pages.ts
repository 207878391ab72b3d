import { dig } from "../os/data.ts";
import { CloudError, type Request } from "./error.ts";
import { unexpected } from "./transport.ts";

export interface Answered {
  request: Request;
  answer: unknown;
}

/** The query parameters that say where a page starts. */
type Place = Record<string, string>;

const MOST_ITEMS = 200_000;
const ATTEMPTS = 3;

/** The items under `key` on every page, each once. */
export async function readPages(key: string, get: (place: Place) => Promise<Answered>): Promise<unknown[]> {
  const items = new Map<unknown, unknown>();
  const seen = new Set<string>();
  let attempt = 1;
  for (let place: Place | undefined = {}; place; ) {
    let page: Answered;
    try {
      page = await get(place);
    } catch (error) {
      // The item that the last page ended with has been deleted since.
      const isMarkerGone = seen.size > 0 && error instanceof CloudError && [400, 404].includes(error.status ?? 0);
      if (!isMarkerGone) throw error;
      if (attempt++ >= ATTEMPTS) throw new CloudError("api", error.message, { said: error.said, transient: true });
      items.clear();
      seen.clear();
      place = {};
      continue;
    }
    const found = dig(page.answer, key);
    if (!Array.isArray(found)) throw unexpected(page.request, `has no list of ${key}`);
    const before = items.size;
    for (const item of found) items.set(dig(item, "id") ?? item, item);
    // Nova counts a server twice while it is scheduled. The page then comes out short, and gets no link.
    const mayBeCut = key === "servers" && items.size > before && found.some(isUnscheduled);
    place = found.length > 0 ? linked(page, key) : undefined;
    if (mayBeCut) place ??= { marker: String(dig(found.at(-1), "id")) };
    const position = JSON.stringify([place, items.size]);
    if (seen.has(position) || items.size > MOST_ITEMS) throw unexpected(page.request, "has pages without end");
    seen.add(position);
  }
  return [...items.values()];
}

function isUnscheduled(server: unknown): boolean {
  return dig(server, "status") === "BUILD" && !dig(server, "hostId");
}

/** Only the link's marker is used: Octavia's lacks the filters, and behind a proxy any may name another host. */
function linked({ request, answer }: Answered, key: string): Place | undefined {
  const links = dig(answer, `${key}_links`);
  const next = Array.isArray(links) ? links.find((each) => dig(each, "rel") === "next") : undefined;
  const link = dig(next, "href") ?? dig(answer, "next") ?? dig(answer, "links", "next");
  if (typeof link !== "string" || link === "") return undefined;
  const parameters = [...new URLSearchParams(link.slice(link.indexOf("?") + 1))];
  const place = Object.fromEntries(parameters.filter(([name]) => ["marker", "offset", "limit"].includes(name)));
  if (place.marker || place.offset) return place;
  throw unexpected(request, "has a link to a next page, but no marker");
}
