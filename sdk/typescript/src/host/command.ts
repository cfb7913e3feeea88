/** The shell command that starts a host. */

import { createRequire } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";

/** Handlers mostly wait for the network, so the worker's own default of one for each core is too few. */
export const DEFAULT_SLOTS = 100;
/** The socket is moved off stdin, where a handler or a child of its would find it. */
export const SOCKET_DESCRIPTOR = 3;

/** What a host is to serve. */
export interface Plan {
  /** The files to import, in order. */
  modules: string[];
  /** The export that is the app, for a worker that was given its name. */
  exported?: string | undefined;
  /** Is set for a local store: the kinds that the script has declared. */
  kinds?: string[];
}

/** Options of this process that would have a host do something else, or take this one's port. */
const NOT_FOR_HOSTS = /^(--inspect|--debug|--watch|--test|--input-type|--eval|--print|-[ep]+$)/;

export function hostCommand(plan: Plan, scriptArguments: readonly string[] = []): string {
  let isKept = true;
  const inherited = process.execArgv.filter((word) => {
    if (word.startsWith("-")) isKept = !NOT_FOR_HOSTS.test(word);
    return isKept;
  });
  const main = fileURLToPath(new URL("main.js", import.meta.url));
  const options = ["--enable-source-maps", ...inherited, ...loaderFor(plan.modules, inherited)];
  const words = [process.execPath, ...options, main, JSON.stringify(plan), ...scriptArguments];
  const command = words.map(quote).join(" ");
  return `cd ${quote(process.cwd())} && exec ${command} ${SOCKET_DESCRIPTOR}<&0 </dev/null`;
}

/** TypeScript is run by the user's own loader, else by the project's tsx, else by Node if it can. */
function loaderFor(modules: readonly string[], options: readonly string[]): string[] {
  const source = modules.find((module) => /\.m?tsx?$/.test(module));
  const hasLoader = /\b(tsx|ts-node|swc-node)\b/.test([...options, process.env.NODE_OPTIONS].join(" "));
  if (!source || hasLoader) return [];
  try {
    return ["--import", pathToFileURL(createRequire(source).resolve("tsx")).href];
  } catch {
    return [];
  }
}

function quote(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
