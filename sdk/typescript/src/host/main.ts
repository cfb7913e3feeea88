/** The process that runs a worker's handlers. docs/hosts.md describes what the two say to each other. */

import type { App } from "../app.js";
import { hasCode, messageOf } from "../errors.js";
import { decode } from "../json.js";
import type { Handler } from "../task.js";
import { Attempt, type Description } from "./attempt.js";
import { type Plan, SOCKET_DESCRIPTOR } from "./command.js";
import { show } from "./ending.js";
import { FrameWriter, readFrames } from "./frames.js";
import { loadApps, SetupError, warnOfLaterScriptCalls } from "./load.js";
import { type Connection, hosting, scopes } from "./scope.js";

const VERSION = 1;
const NEWLINE = 10;

type Head =
  | { type: "welcome"; process: number; connection: Connection }
  | { type: "start"; attempt: number; kind: string; timed?: boolean }
  | { type: "reply"; attempt: number; call: number }
  | { type: "stop"; attempt: number; cause: string }
  | { type: "exit" };

// The plan is taken out, so that a script finds its own arguments where it expects them.
const plan = JSON.parse(process.argv.splice(2, 1).join()) as Plan;
const port = new FrameWriter(SOCKET_DESCRIPTOR);
const handlers = new Map<string, Handler>();
const attempts = new Map<number, Attempt>();
const forget = (number: number): void => void attempts.delete(number);
let served: App[] = [];
let isExiting = false;

function onFrame(text: string, bytes: Buffer, start: number, end: number): boolean {
  const head = JSON.parse(text) as Head;
  switch (head.type) {
    case "start": {
      const newline = bytes.indexOf(NEWLINE, start);
      const describe = (): Description => decode(bytes.toString("utf8", start, newline)) as Description;
      const attempt = new Attempt(head.attempt, port, describe, forget);
      attempts.set(head.attempt, attempt);
      attempt.start(handlers.get(head.kind) ?? lacking(head.kind), bytes.toString("utf8", newline + 1, end));
      break;
    }
    case "reply":
      attempts.get(head.attempt)?.onReply(head.call, bytes.toString("utf8", start, end));
      break;
    case "stop":
      attempts.get(head.attempt)?.onStop(head.cause);
      break;
    case "welcome":
      hosting.connection = head.connection;
      startUp(head.process).catch(crash);
      break;
    case "exit":
      void shutDown();
      break;
  }
  // If it is quick, its end is then sent before the next handler can block the thread.
  return head.type === "start" && head.timed === true;
}

function lacking(kind: string): Handler {
  return { run: () => Promise.reject(new Error(`this host has no handler for "${kind}"`)) };
}

async function startUp(processNumber: number): Promise<void> {
  const apps = await loadApps(plan);
  for (const app of apps) {
    for (const hook of app.startupHooks) await scopes.run({}, async () => hook());
    for (const [kind, handler] of app.handlers) handlers.set(kind, handler);
  }
  if (handlers.size === 0 && !plan.kinds)
    throw new SetupError("the app has no tasks: declare one with app.task");
  served = apps;
  warnOfLaterScriptCalls();
  const queues = [...new Set(apps.flatMap((app) => [...app.queues]))];
  port.send(JSON.stringify({ type: "ready", version: VERSION, kinds: [...handlers.keys()], queues }));
  if (processNumber === 0 && !plan.kinds) await Promise.all(apps.map(declareSchedules));
}

/** The worker serves its tasks meanwhile, and also if its token may not set schedules. */
async function declareSchedules(app: App): Promise<void> {
  for (;;) {
    try {
      await app.syncSchedules();
      return;
    } catch (error) {
      if (hasCode(error, "unreachable")) {
        await new Promise((resolve) => setTimeout(resolve, 1000));
        continue;
      }
      const remedy = hasCode(error, "forbidden") ? ". Call app.syncSchedules() with a token that may" : "";
      console.error(`leasehold: the app's schedules are not set: ${messageOf(error)}${remedy}`);
      return;
    }
  }
}

async function shutDown(): Promise<void> {
  isExiting = true;
  let status = 0;
  for (const hook of served.flatMap((app) => app.shutdownHooks).reverse()) {
    try {
      await scopes.run({}, async () => hook());
    } catch (error) {
      console.error(`leasehold: a shutdown hook has failed: ${show(error)}`);
      status = 1;
    }
  }
  process.exit(status);
}

function crash(error: unknown): never {
  console.error(error instanceof SetupError ? `leasehold: ${error.message}` : show(error));
  process.exit(1);
}

function onStrayError(error: unknown): void {
  const attempt = scopes.getStore()?.attempt;
  if (attempt) attempt.onStrayError(error);
  else crash(error);
}

/** `console` writes through these streams, and so do most loggers. */
function capture(stream: NodeJS.WriteStream): void {
  const write = stream.write.bind(stream) as (...parts: unknown[]) => boolean;
  stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean => {
    const [encoding] = rest;
    const isEncoded = typeof chunk === "string" && typeof encoding === "string";
    const data = isEncoded ? Buffer.from(chunk, encoding as BufferEncoding) : chunk;
    const isData = typeof data === "string" || data instanceof Uint8Array;
    if (!isData || !scopes.getStore()?.attempt?.log(data)) return write(chunk, ...rest);
    const done = rest.at(-1);
    if (typeof done === "function") process.nextTick(done);
    return true;
  };
}

capture(process.stdout);
capture(process.stderr);
process.on("uncaughtException", onStrayError);
process.on("unhandledRejection", onStrayError);
process.on("exit", port.flush);
readFrames(SOCKET_DESCRIPTOR, onFrame, () => isExiting || process.exit(1));
