/** The store and the worker that a script brings with it when there is no server. */

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { isAbsolute, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { App } from "./app.js";
import { findBinary } from "./binary.js";
import { DEFAULT_SERVER } from "./client/settings.js";
import { LeaseholdError } from "./errors.js";
import { DEFAULT_SLOTS, hostCommand } from "./host/command.js";
import { type Offer, warningOfUnserved } from "./joined.js";
import type { TaskOptions } from "./model.js";

const OWN_FOLDER = fileURLToPath(new URL(".", import.meta.url));

export interface LocalStore {
  server: string;
  token: string;
  store: string;
  /** Whether another process serves it. */
  joined: boolean;
  /** Resolves when the process that this one has started is gone. */
  gone: Promise<void>;
  stop(): Promise<void>;
}

/** Runs `leasehold local` in a folder. That ends when its stdin does, and so however this process ends. */
export async function startLocal(
  apps: readonly App[],
  folder: string,
  options: readonly string[] = [],
): Promise<LocalStore> {
  const modules = [...new Set(apps.flatMap((app) => [...app.modules]))];
  if (modules.length === 0) {
    const remedy = "declare tasks in a file before the first call, or name a server in LEASEHOLD_SERVER";
    throw new LeaseholdError(
      "unreachable",
      `there is no server, and no task for a local one to run: ${remedy}`,
    );
  }
  const kinds = apps.flatMap((app) => [...app.handlers.keys()]);
  const twice = kinds.find((kind, index) => kinds.indexOf(kind) !== index);
  if (twice) throw new LeaseholdError("conflict", `two apps have the kind "${twice}": rename one of them`);
  const host = hostCommand({ modules, kinds }, process.argv.slice(2));
  const slots = process.env.LEASEHOLD_SLOTS || String(DEFAULT_SLOTS);
  const child = spawn(findBinary(), ["local", "--host", host, "--slots", slots, ...options], {
    cwd: folder,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const gone = new Promise<void>((resolve) => child.once("exit", () => resolve()));
  const line = await new Promise<string>((resolve, reject) => {
    const failure = new LeaseholdError(
      "unreachable",
      "the local store has not started: stderr has the cause",
    );
    child.on("error", reject);
    createInterface(child.stdout)
      .once("line", resolve)
      .once("close", () => reject(failure));
  });
  for (const handle of [child, child.stdin as Socket, child.stdout as Socket]) handle.unref();
  const stop = (): Promise<void> => {
    child.ref();
    child.stdin.destroy();
    return gone;
  };
  return { ...JSON.parse(line), gone, stop };
}

let running: Promise<LocalStore> | undefined;
let served: (Offer & { secrets: string | undefined }) | undefined;
let hasSaidSo = false;
let lastWarning: string | undefined;
/** An app that has used a local store keeps to it, and one that has found a server never comes here again. */
const localApps = new WeakSet<App>();

/** Gives this folder's store, unless `server` is unset and something listens at the default address. */
export async function localStoreFor(
  app: App,
  apps: readonly App[],
  server: string | undefined,
): Promise<{ server: string; token: string } | undefined> {
  if (server === undefined && !localApps.has(app) && (await isListening(DEFAULT_SERVER))) return undefined;
  localApps.add(app);
  running ??= serve(apps);
  const local = await running;
  return { server: local.server, token: local.token };
}

async function serve(apps: readonly App[]): Promise<LocalStore> {
  const kinds = new Set(apps.flatMap((app) => [...app.handlers.keys()]));
  const queues = new Set(apps.flatMap((app) => [...app.queues]));
  const secrets = process.env.LEASEHOLD_SECRETS && resolve(process.env.LEASEHOLD_SECRETS);
  const local = await startLocal(apps, process.cwd()).catch((error: unknown) => {
    running = undefined;
    throw error;
  });
  served = local.joined ? undefined : { kinds, queues, secrets };
  // The script waits for the shutdown hooks, and leaves the store free for the next command.
  const stop = (): void => void local.stop();
  process.once("beforeExit", stop);
  // A call that finds it gone starts another, as when the script that this one had joined has ended.
  void local.gone.then(() => {
    process.off("beforeExit", stop);
    running = undefined;
  });
  if (!hasSaidSo) {
    const how = local.joined ? "which another process serves" : "for as long as this program runs";
    console.error(`leasehold: there is no server, so tasks run from the local store ${local.store}, ${how}`);
  }
  hasSaidSo = true;
  const warning = local.joined && (await warningOfUnserved(local.server, local.token, { kinds, queues }));
  if (warning && warning !== lastWarning) console.error(`leasehold: ${warning}`);
  lastWarning = warning || undefined;
  return local;
}

/** Refuses a task that would wait for ever, since the local store has the only worker that it can get. */
export function checkServedLocally(
  app: App,
  kind: string,
  { queue = "default", secrets = [] }: TaskOptions,
): void {
  if (!served || !localApps.has(app) || app.testClient) return;
  if (!served.kinds.has(kind)) {
    const remedy = "declare all tasks before the first submit";
    throw new LeaseholdError("invalid", `the local store was started without the kind "${kind}": ${remedy}`);
  }
  if (!served.queues.has(queue)) {
    const remedy = "name it in the options of an app.task";
    throw new LeaseholdError("invalid", `the local store does not serve the queue "${queue}": ${remedy}`);
  }
  for (const name of [secrets].flat()) {
    if (served.secrets && existsSync(join(served.secrets, name))) continue;
    const remedy = "put a file of that name in a folder, and name that in LEASEHOLD_SECRETS";
    throw new LeaseholdError("invalid", `the local store has no secret "${name}": ${remedy}`);
  }
}

export function isListening(url: string): Promise<boolean> {
  const { hostname, port } = new URL(url);
  return new Promise((resolve) => {
    const socket = connect(Number(port), hostname, () => {
      socket.destroy();
      resolve(true);
    });
    socket.on("error", () => resolve(false));
  });
}

/**
 * The file whose import has led to this call. That is the outermost of the user's frames, since the innermost
 * may be in a function that declares tasks for others.
 */
export function declaringModule(): string | undefined {
  const { prepareStackTrace, stackTraceLimit } = Error;
  let sites: NodeJS.CallSite[];
  try {
    Error.prepareStackTrace = (_, found) => found;
    Error.stackTraceLimit = 100;
    sites = new Error().stack as unknown as NodeJS.CallSite[];
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
  let module: string | undefined;
  for (const site of sites) {
    const name = site.getFileName() ?? "";
    if (name.startsWith("node:") || site.isAsync()) break;
    const path = name.startsWith("file:") ? fileURLToPath(name) : name;
    if (isAbsolute(path) && !path.startsWith(OWN_FOLDER) && !/\[eval\d*\]$/.test(path)) module = path;
  }
  return module;
}
