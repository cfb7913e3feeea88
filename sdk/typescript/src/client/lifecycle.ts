/** Waiting and retrying, which go alike for tasks and jobs, and following events. */

import { pause } from "../abort.js";
import type { JobInfo, TaskInfo } from "../model.js";
import { type Link, LONG_POLL_MS, type Page, type Request } from "./link.js";

/** A server that is shutting down answers a long poll at once, and must not be asked in a tight loop. */
export const POLL_SPACING_MS = 100;
export const PAGE = 1000;

type Work = TaskInfo | JobInfo;

export const isFinal = (work: Work): boolean => Boolean(work.finished_at);

export async function wait<T extends Work>(link: Link, path: string, signal?: AbortSignal): Promise<T> {
  const request = { signal, query: { wait: `${LONG_POLL_MS}ms` }, holdMs: LONG_POLL_MS };
  for (;;) {
    const asked = performance.now();
    const work = await link.call<T>("GET", path, request);
    if (isFinal(work)) return work;
    await pause(asked + POLL_SPACING_MS - performance.now(), signal);
  }
}

/** Goes through a task's events or the feed, from the query's `after`, for as long as a page has a `next`. */
export async function* readEvents<T>(
  link: Link,
  path: string,
  { signal, query: first }: Request<never>,
  follow: boolean | undefined,
): AsyncGenerator<T, void> {
  const holdMs = follow ? LONG_POLL_MS : undefined;
  for (let after = first?.after; ; ) {
    const asked = performance.now();
    const query = { ...first, after, limit: PAGE, wait: holdMs && `${holdMs}ms` };
    const page: Page<T> = await link.call("GET", path, { signal, query, holdMs });
    yield* page.items;
    if (!page.next) return;
    after = page.next;
    if (page.items.length === 0) await pause(asked + POLL_SPACING_MS - performance.now(), signal);
  }
}

/** A second copy of a retry could run the work twice, so after a lost answer this looks before it repeats. */
export async function retry<T extends Work>(link: Link, path: string, request: Request<T>): Promise<T> {
  const look = (): Promise<T> => link.call<T>("GET", path, { signal: request.signal });
  const marker = (work: Work): string =>
    `${work.finished_at} ${"attempts" in work ? work.attempts.at(-1)?.number : ""}`;
  const before = await look();
  const recover = async (): Promise<T | undefined> => {
    const now = await look();
    return isFinal(before) && marker(now) !== marker(before) ? now : undefined;
  };
  return link.call("POST", `${path}/retry`, { ...request, recover });
}
