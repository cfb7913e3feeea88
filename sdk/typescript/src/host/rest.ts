/**
 * Finds out when a handler can run no more.
 *
 * One that is parked never settles, and no API tells whether it awaits the parked call alone or, as under
 * `Promise.all`, other work too. The garbage collector knows: the promise of an async function is reachable
 * for as long as a timer, a socket or anything else could resume that function.
 */

import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const LEAST_PAUSE_MS = 50;
/** A collection blocks the other attempts, so the pause after one is this many times as long. */
const PAUSE_FACTOR = 4;

const watched = new Map<WeakRef<object>, () => void>();
let collect = globalThis.gc as (() => void) | undefined;
let isLookDue = false;
let nextLookAt = 0;

/** Resolves once the promise has settled, or nothing is left that could settle it. Keep no hold of it. */
export function settledOrAbandoned(promise: Promise<unknown>): Promise<void> {
  const reference = new WeakRef(promise);
  const released = new Promise<void>((resolve) => watched.set(reference, resolve));
  const onSettled = (): void => release(reference);
  promise.then(onSettled, onSettled);
  lookSoon();
  return released;
}

function release(reference: WeakRef<object>): void {
  watched.get(reference)?.();
  watched.delete(reference);
}

function lookSoon(): void {
  if (isLookDue) return;
  isLookDue = true;
  setTimeout(look, Math.max(0, nextLookAt - performance.now()));
}

/** One collection serves all that are watched, as when a whole job is cancelled. */
function look(): void {
  isLookDue = false;
  if (watched.size === 0) return;
  const began = performance.now();
  collect ??= exposeCollector();
  collect();
  const ended = performance.now();
  nextLookAt = ended + Math.max(LEAST_PAUSE_MS, PAUSE_FACTOR * (ended - began));
  for (const reference of watched.keys()) {
    if (!reference.deref()) release(reference);
  }
  if (watched.size > 0) lookSoon();
}

function exposeCollector(): () => void {
  setFlagsFromString("--expose-gc");
  const exposed = runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return exposed;
}
