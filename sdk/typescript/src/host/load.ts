/** Imports the user's code, and finds the apps that a host is to serve. */

import { pathToFileURL } from "node:url";
import { App, apps } from "../app.js";
import { hasCode } from "../errors.js";
import type { Plan } from "./command.js";
import { hosting } from "./scope.js";

/** A mistake whose message says all, so that a stack would only hide it. */
export class SetupError extends Error {}

export async function loadApps({ modules, kinds, exported }: Plan): Promise<App[]> {
  hosting.isImporting = true;
  const found = await (kinds ? loadScript(modules, kinds) : loadModule(modules[0] ?? "", exported));
  hosting.isImporting = false;
  return found;
}

async function importFile(path: string): Promise<Record<string, unknown>> {
  try {
    return await import(pathToFileURL(path).href);
  } catch (error) {
    if (!hasCode(error, "ERR_UNKNOWN_FILE_EXTENSION")) throw error;
    throw new SetupError(`this Node cannot import ${path}: run \`npm install tsx\`, or compile it first`);
  }
}

async function loadModule(path: string, name: string | undefined): Promise<App[]> {
  const exports = await importFile(path);
  const candidates = name === undefined ? Object.values(exports) : [exports[name]];
  const exported = [...new Set(candidates)].filter((value) => value instanceof App);
  const found = exported.length === 0 && name === undefined ? apps : exported;
  if (found.length === 1) return found;
  if (found.length > 1) throw new SetupError(`${path} has several apps: name one, as in ${path}:NAME`);
  const problem = name === undefined ? "makes no App" : `exports no App named "${name}"`;
  throw new SetupError(
    `${path} ${problem}. If it seems to, see that it is an ES module, and that this command is from the ` +
      "copy of the package that it imports",
  );
}

async function loadScript(paths: readonly string[], kinds: readonly string[]): Promise<App[]> {
  const atRest = new Promise<void>((resolve) => {
    hosting.onScriptCall = resolve;
  });
  const importAll = async (): Promise<void> => {
    for (const path of paths) await importFile(path);
  };
  const missing = (): string[] => kinds.filter((kind) => !apps.some((app) => app.handlers.has(kind)));
  await Promise.race([importAll(), atRest]);
  if (missing().length > 0) {
    throw new SetupError(
      `importing ${paths.join(", ")} has not declared ${missing().join(", ")}: declare tasks at the top ` +
        "level of an ES module, before anything is submitted",
    );
  }
  return apps;
}

/** From now on a call with no scope may be a handler's that has lost it, so it must not rest unseen. */
export function warnOfLaterScriptCalls(): void {
  if (!hosting.onScriptCall) return;
  hosting.onScriptCall = () => {
    hosting.onScriptCall = () => {};
    console.error(
      "leasehold: the local store's copy of your module has called the client outside any handler or hook. " +
        "That call is not made, and never returns. Put such code under `if (!isHost())`.",
    );
  };
}
