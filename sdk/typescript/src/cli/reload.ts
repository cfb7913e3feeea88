/** `--reload`: a new worker after each edit. */

import { type FSWatcher, readdirSync, statSync, watch } from "node:fs";
import { join } from "node:path";
import { isatty } from "node:tty";
import { onStopRequest, type Program } from "./child.js";

const SOURCE = /\.[cm]?[jt]sx?$/;
const MOST_FOLDERS = 5000;
/** An editor or a compiler writes several files for one change. */
const SETTLE_MS = 100;
/** How long the running tasks have to end before they are handed back to the next worker. */
const DRAIN_MS = 1000;

export async function runReloading(start: () => Program, folders: readonly string[]): Promise<number> {
  let worker: Program | undefined;
  let [isStopping, isStale] = [false, false];
  let wake = (): void => {};
  let timer: NodeJS.Timeout | undefined;
  onStopRequest((signal) => {
    isStopping = true;
    worker?.signal(signal);
    wake();
  });
  const hadTerminal = isatty(2);
  // The worker gets this signal too, and drains in the same case.
  process.on("SIGHUP", () => {
    if (!hadTerminal || isatty(2)) return;
    isStopping = true;
    wake();
  });
  watchSources(folders, (file) => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (isStale || isStopping) return;
      isStale = true;
      console.error(`leasehold: ${file} has changed, so the worker starts again`);
      const old = worker;
      old?.signal("SIGTERM");
      setTimeout(() => old?.signal("SIGTERM"), DRAIN_MS);
      wake();
    }, SETTLE_MS);
  });
  for (;;) {
    isStale = false;
    worker = start();
    const status = await worker.exited;
    worker = undefined;
    // The binary gives 2 for bad usage, which no edit mends.
    if (status === 2) return status;
    if (!isStale && !isStopping) {
      console.error("leasehold: the worker has ended, and starts again after the next edit");
      await new Promise<void>((resolve) => {
        wake = resolve;
      });
    }
    if (isStopping) return status;
  }
}

/** Node's own recursive watch would go through all of node_modules on Linux. */
function watchSources(roots: readonly string[], onChange: (file: string) => void): void {
  const watchers = new Map<string, FSWatcher>();
  const isSkipped = (name: string): boolean => name.startsWith(".") || name === "node_modules";
  const add = (folder: string): void => {
    if (watchers.has(folder) || watchers.size >= MOST_FOLDERS) return;
    try {
      if (!statSync(folder).isDirectory()) return;
      const watcher = watch(folder, (_, name) => {
        if (!name || isSkipped(name)) return;
        const path = join(folder, name);
        if (SOURCE.test(name)) return onChange(path);
        // A build may have removed a folder and made it anew.
        watchers.get(path)?.close();
        watchers.delete(path);
        add(path);
      });
      watchers.set(
        folder,
        watcher.on("error", () => {}),
      );
      if (watchers.size === MOST_FOLDERS)
        console.error(`leasehold: only ${MOST_FOLDERS} folders are watched`);
      for (const entry of readdirSync(folder, { withFileTypes: true })) {
        if (entry.isDirectory() && !isSkipped(entry.name)) add(join(folder, entry.name));
      }
    } catch {
      // It is gone again, or is not this user's to read.
    }
  };
  for (const root of roots) add(root);
}
