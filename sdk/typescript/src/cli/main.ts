#!/usr/bin/env node
/** The package's command. It adds `worker MODULE` to the binary's own subcommands. */

import { closeSync, existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { isatty } from "node:tty";
import { messageOf } from "../errors.js";
import { DEFAULT_SLOTS, hostCommand } from "../host/command.js";
import { onStopRequest, type Program, runBinary } from "./child.js";
import { runReloading } from "./reload.js";

const USAGE = `Run the handlers of an app

Usage: leasehold worker MODULE[:EXPORT] [--reload] [OPTIONS]

  MODULE    The file that makes the App, such as ./app.js or ./app.ts. It comes before the options
  EXPORT    The name under which it exports the App, if it has several
  --reload  Start again whenever a source file in this folder or the module's changes

With a module, --slots is ${DEFAULT_SLOTS} by default, and --host and --no-commands are set.
`;

async function runWorker(target: string, words: readonly string[]): Promise<number> {
  const [, file = target, exported] = existsSync(target) ? [] : (/^(.+):([\w$]+)$/.exec(target) ?? []);
  if (!existsSync(file)) {
    console.error(`leasehold: there is no file ${file}\n\n${USAGE}`);
    return 2;
  }
  const host = hostCommand({ modules: [resolve(file)], exported });
  const options = words.filter((word) => word !== "--reload" && word !== "--no-commands");
  const env = { ...process.env, LEASEHOLD_SLOTS: process.env.LEASEHOLD_SLOTS || String(DEFAULT_SLOTS) };
  const start = (): Program => runBinary(["worker", "--no-commands", "--host", host, ...options], true, env);
  if (words.includes("--reload")) return runReloading(start, [dirname(resolve(file)), process.cwd()]);
  let worker: Program | undefined;
  onStopRequest((signal) => worker?.signal(signal));
  worker = start();
  return worker.exited;
}

function runOther(words: readonly string[]): Promise<number> {
  // It may ask questions, so it stays with the terminal, which then sends it Ctrl-C itself.
  const hasTerminal = [0, 1, 2].some(isatty);
  let program: Program | undefined;
  onStopRequest((signal) => {
    if (signal !== "SIGINT" || !hasTerminal) program?.signal(signal);
  });
  program = runBinary(words, !hasTerminal);
  return program.exited;
}

function main(words: readonly string[]): Promise<number> {
  const [subcommand, target, ...options] = words;
  if (subcommand !== "worker") return runOther(words);
  if (words.includes("--help") || words.includes("-h")) {
    console.log(USAGE);
    return runOther(["worker", "--help"]);
  }
  return target === undefined || target.startsWith("-") ? runOther(words) : runWorker(target, options);
}

// At its exit Node restores each terminal that is still open, and aborts if that has been hung up.
const terminals = [0, 1, 2].filter(isatty);
process.on("exit", () => {
  for (const descriptor of terminals) if (!isatty(descriptor)) closeSync(descriptor);
});

try {
  process.exit(await main(process.argv.slice(2)));
} catch (error) {
  console.error(`leasehold: ${messageOf(error)}`);
  process.exit(1);
}
