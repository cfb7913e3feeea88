/** What a script must know of a local store that another process serves, with that one's handlers. */

import { setTimeout } from "node:timers/promises";
import { Link, type Page } from "./client/link.js";
import type { WorkerInfo } from "./model.js";

/** The other process has a server a moment before it has a worker. */
const WORKER_WAIT_MS = 3000;
const LOOK_MS = 50;

export interface Offer {
  kinds: Set<string>;
  queues: Set<string>;
}

/** Gives a warning if no worker there has some of these kinds or queues. */
export async function warningOfUnserved(
  server: string,
  token: string,
  own: Offer,
): Promise<string | undefined> {
  // If the other process has just ended, this one is about to serve the store itself.
  const workers = await workersOf(server, token).catch(() => undefined);
  if (!workers) return undefined;
  const lacking = (field: keyof Offer, noun: string): string[] => {
    const names = [...own[field]].filter((name) => !workers.some((worker) => worker[field].includes(name)));
    const list = names.map((name) => JSON.stringify(name)).join(", ");
    return names.length === 0 ? [] : [`the ${names.length === 1 ? noun : field} ${list}`];
  };
  const unserved = [...lacking("kinds", "kind"), ...lacking("queues", "queue")].join(" or ");
  if (!unserved) return undefined;
  return (
    `the process that has the local store does not serve ${unserved}, so such tasks wait until it has ` +
    "ended: end it, or run this program in another folder"
  );
}

async function workersOf(server: string, token: string): Promise<WorkerInfo[]> {
  const link = new Link({ server: "none", retryFor: "0s" }, async () => ({ server, token }));
  const deadline = performance.now() + WORKER_WAIT_MS;
  for (;;) {
    const { items } = await link.call<Page<WorkerInfo>>("GET", "/v1/workers");
    // The worker of an earlier process may still be listed, as reconnecting.
    const connected = items.filter(({ state }) => state === "connected");
    if (connected.length > 0 || performance.now() > deadline) return connected;
    await setTimeout(LOOK_MS);
  }
}
