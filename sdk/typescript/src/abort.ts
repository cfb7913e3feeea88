import { setTimeout } from "node:timers/promises";

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Listens to a signal, and gives the function that ends that. Any number of calls may share a user's signal,
 * and Node warns of a leak at its eleventh listener, so they also share one of those.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const all = listeners.get(signal) ?? listenTo(signal);
  all.add(listener);
  return () => void all.delete(listener);
}

/** A closure made in `onAbort` would keep the first listener alive, and with it a handler that is parked. */
function listenTo(signal: AbortSignal): Set<() => void> {
  const all = new Set<() => void>();
  listeners.set(signal, all);
  signal.addEventListener("abort", () => {
    for (const each of all) each();
  });
  return all;
}

export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    promise.then(resolve, reject).finally(onAbort(signal, () => reject(signal.reason)));
  });
}

/** An abort leaves the timer to run out, so this is for pauses of under a second. */
export async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  if (ms > 0) await unlessAborted(setTimeout(ms), signal);
}
