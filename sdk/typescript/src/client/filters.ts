/** Finding tasks and jobs, and acting on all that are found. */

import { LeaseholdError } from "../errors.js";
import type { Acted } from "../model.js";
import type { CallOptions, Link, Query } from "./link.js";

/** What tasks and jobs are both found by. All that is given must hold. */
export interface Filter<State> extends CallOptions {
  /** One state, or any of several. */
  state?: State | readonly State[] | undefined;
  tenant?: string | undefined;
  /** It is looked for in `tenant`, or else in the token's tenant or `default`. */
  key?: string | undefined;
  /** That of a job's entry finds all its items. */
  name?: string | undefined;
  meta?: Record<string, string> | undefined;
  /** The schedule that has started them. */
  schedule?: string | undefined;
  /** Submitted at this time or later. A duration, such as `"2h"`, means that long ago. */
  since?: Date | string | undefined;
  /** Submitted before this time, or more than this long ago. */
  until?: Date | string | undefined;
}

export interface ActOptions {
  /** Only counts. */
  dryRun?: boolean | undefined;
  /** The `start` of a dry run, to leave newer work alone. */
  cursor?: string | undefined;
}

/** A server waits for this long for a deletion to be carried out before it answers. */
export const DELETION_MS = 20_000;

export function queryOf({ state, meta, since, until, ...rest }: Omit<Filter<string>, "signal">): Query {
  const time = (at: Date | string | undefined) => (at instanceof Date ? at.toISOString() : at);
  return {
    ...rest,
    state: state?.toString(),
    meta: meta && Object.entries(meta).map(([name, value]) => `${name}=${value}`),
    since: time(since),
    until: time(until),
  };
}

/** Asks for one piece after another, and adds them up. */
export async function act(
  link: Link,
  path: string,
  { signal, dryRun, cursor, ...filter }: Filter<string> & ActOptions = {},
): Promise<Acted> {
  // Were it left out as in a list, a variable that is not set would widen the action.
  for (const [name, value] of [...Object.entries(filter), ...Object.entries(filter.meta ?? {})]) {
    if (value === undefined || value === null) {
      throw new LeaseholdError("invalid", `${name}: it is ${value}; give it a value, or leave it out`);
    }
  }
  if ("dry_run" in filter) throw new LeaseholdError("invalid", "dry_run: write it as `dryRun`");
  const query = { ...queryOf(filter), dry_run: dryRun };
  const all: Acted = { count: 0, left: 0, reason: null, start: null };
  do {
    const request = { signal, query: { ...query, cursor }, slowMs: DELETION_MS };
    const piece = await link.call<Acted & { next: string | null }>("POST", path, request);
    all.count += piece.count;
    all.left += piece.left;
    all.reason ??= piece.reason;
    all.start ??= piece.start;
    cursor = piece.next ?? undefined;
  } while (cursor !== undefined);
  return all;
}
