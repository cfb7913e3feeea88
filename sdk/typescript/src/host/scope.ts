/** Whose code is running: an attempt's, a hook's, or that of the user's module itself. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Attempt, Step } from "./attempt.js";

/** A hook has a scope with nothing in it. */
export interface Scope {
  attempt?: Attempt;
  step?: Step;
  isCleanup?: boolean;
}

export const scopes = new AsyncLocalStorage<Scope>();

export interface Connection {
  server: string;
  token?: string | null;
  token_file?: string | null;
  tls_ca?: string | null;
  proxy?: string | null;
}

/** All of this is unset in a process that is no host. */
export const hosting: {
  connection?: Connection;
  isImporting?: boolean;
  /** In the host of a local store, is told that the script has come to a call of the client. */
  onScriptCall?: () => void;
} = {};

/** Whether this process runs handlers. Code of your module that must not run there can ask. */
export function isHost(): boolean {
  return hosting.connection !== undefined;
}

/** Each is a new promise, so that what awaits it can be collected. */
export function never(): Promise<never> {
  return new Promise(() => {});
}

/**
 * A host imports the user's module, which may be a script that submits. The host of a local store is a second
 * copy of a script that is running, so that copy rests for good at its first call. Under a worker the submit
 * would be repeated by every host that starts, so it is refused.
 */
export function holdWhileImporting(isSubmit: boolean): Promise<never> | undefined {
  if (!isHost() || scopes.getStore()) return undefined;
  if (hosting.onScriptCall) {
    hosting.onScriptCall();
    return never();
  }
  if (isSubmit) refuseWhileImporting();
  return undefined;
}

/** The outbox is always refused, since a script that rested there would hold its transaction open. */
export function refuseWhileImporting(): void {
  if (!hosting.isImporting) return;
  throw new Error(
    "the module submits while a worker imports it, so each start of a host would submit again: put that " +
      "code under `if (!isHost())`, or in a file of its own",
  );
}
