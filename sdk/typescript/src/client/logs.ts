/** Reading a task's log, across restarts of the server. */

import type { IncomingMessage } from "node:http";
import { StringDecoder } from "node:string_decoder";
import { pause } from "../abort.js";
import type { LogChunk, TaskInfo } from "../model.js";
import { isFinal, POLL_SPACING_MS } from "./lifecycle.js";
import { type CallOptions, type Link, LONG_POLL_MS } from "./link.js";

export interface LogOptions extends CallOptions {
  /** The attempt to begin with. By default it is the latest. */
  attempt?: number | undefined;
  /** Goes on through waits and later attempts, until the task is final. */
  follow?: boolean | undefined;
}

const LONGEST_LOOK_MS = 1000;
/** The line by which a server stands in for bytes that it has not kept. */
const GAP = /\n\[\.\.\. (\d+) bytes [a-z ]+ \.\.\.\]\n/g;
const LONGEST_GAP_LINE = 100;

/** An answer cannot be resumed past the end of its attempt, so each attempt is asked for by itself. */
export async function* readLog(
  link: Link,
  task: string,
  options: LogOptions,
): AsyncGenerator<LogChunk, void> {
  const { signal, follow } = options;
  let next = options.attempt;
  if (next !== undefined && !follow) return yield* readAttempt(link, task, next, options);
  for (let lookMs = 0; ; ) {
    const query = { wait: `${lookMs}ms` };
    const info = await link.call<TaskInfo>("GET", task, {
      signal,
      query,
      holdMs: follow ? lookMs : undefined,
    });
    const latest = info.attempts.at(-1)?.number ?? 0;
    next ??= Math.max(latest, 1);
    const isIdle = next > latest;
    for (; next <= latest; next++) yield* readAttempt(link, task, next, options);
    if (!follow || isFinal(info)) return;
    lookMs = isIdle ? Math.min(2 * lookMs + POLL_SPACING_MS, LONGEST_LOOK_MS) : 0;
  }
}

async function* readAttempt(
  link: Link,
  task: string,
  attempt: number,
  { signal, follow }: LogOptions,
): AsyncGenerator<LogChunk, void> {
  const decoder = new StringDecoder();
  for (let offset = 0; ; ) {
    const response = await link.call<IncomingMessage>("GET", `${task}/logs`, {
      signal,
      query: { attempt, offset, follow },
      holdMs: follow ? LONG_POLL_MS : undefined,
      read: (answer) => answer,
    });
    const chunks: AsyncIterator<Buffer> = response[Symbol.asyncIterator]();
    try {
      for (let unsearched = ""; ; ) {
        const chunk = await chunks.next().catch(() => undefined);
        if (!chunk) break;
        const text = chunk.done ? decoder.end() : decoder.write(chunk.value);
        if (text) yield { attempt, text };
        if (chunk.done) return;
        offset += chunk.value.length;
        unsearched += chunk.value.toString("latin1");
        let searched = Math.max(0, unsearched.length - LONGEST_GAP_LINE);
        for (const { 0: line, 1: bytes, index } of unsearched.matchAll(GAP)) {
          offset += Number(bytes) - line.length;
          searched = Math.max(searched, index + line.length);
        }
        unsearched = unsearched.slice(searched);
      }
    } finally {
      response.destroy();
    }
    await pause(POLL_SPACING_MS, signal);
  }
}
