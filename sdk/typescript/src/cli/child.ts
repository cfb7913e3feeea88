/** Runs the binary so that it gets this command's signals, and does not outlive it. */

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { constants } from "node:os";
import type { Writable } from "node:stream";
import { findBinary } from "../binary.js";

/**
 * Node 20 cannot replace itself with another program. So a shell does, and leaves a watcher that reads from a
 * pipe to this process. If the pipe ends with no line in it, this process was killed, and so is the program.
 */
const WATCHED =
  "(trap '' HUP INT TERM; read -r line <&3 || kill -KILL $$) </dev/null >/dev/null 2>&1 & exec \"$@\" 3<&-";
/** One Ctrl-C arrives twice under npm, which passes on what the terminal has sent to both. */
const ECHO_MS = 200;
const LAUNCHER_LOOK_MS = 250;

export interface Program {
  signal(name: NodeJS.Signals): void;
  /** Its exit status, as a shell would give it. */
  exited: Promise<number>;
}

/** With `isApart`, the terminal's signals reach it only through this process. */
export function runBinary(words: readonly string[], isApart: boolean, env = process.env): Program {
  const child = spawn("/bin/sh", ["-c", WATCHED, "leasehold", findBinary(), ...words], {
    stdio: ["inherit", "inherit", "inherit", "pipe"],
    detached: isApart,
    env,
  });
  const watcher = (child.stdio[3] as Writable).on("error", () => {});
  // A worker takes SIGHUP for an upgrade, or for a drain if its terminal has closed.
  const pass = (name: NodeJS.Signals): void => void child.kill(name);
  process.on("SIGHUP", pass);
  const exited = new Promise<number>((resolve, reject) => {
    child.on("error", reject);
    child.once("exit", (status, signal) => {
      process.off("SIGHUP", pass);
      watcher.end("\n", () => resolve(signal ? 128 + constants.signals[signal] : (status ?? 1)));
    });
  });
  return { signal: pass, exited };
}

/** Calls `listener` once for each request to stop. */
export function onStopRequest(listener: (signal: NodeJS.Signals) => void): void {
  let last = -Infinity;
  const pass = (signal: NodeJS.Signals): void => {
    if (performance.now() - last < ECHO_MS) return;
    last = performance.now();
    listener(signal);
  };
  process.on("SIGINT", pass).on("SIGTERM", pass);
  if (!process.env.npm_command) return;
  // npm starts a command through a shell that may not pass signals on, so its end counts as one.
  const before = launchers();
  const look = setInterval(() => {
    if (last === -Infinity && launchers() === before) return;
    clearInterval(look);
    if (last === -Infinity) pass("SIGTERM");
  }, LAUNCHER_LOOK_MS).unref();
}

/** The parent, and on Linux its own parent if it is the `sh -c` of npm. */
function launchers(): string {
  try {
    const [, option] = readFileSync(`/proc/${process.ppid}/cmdline`, "utf8").split("\0");
    const status = option === "-c" ? readFileSync(`/proc/${process.ppid}/status`, "utf8") : "";
    return `${process.ppid} ${/^PPid:\s*(\d+)/m.exec(status)?.[1]}`;
  } catch {
    return String(process.ppid);
  }
}
