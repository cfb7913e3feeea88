/** The frames that end an attempt. */

import { inspect } from "node:util";
import { PermanentError, RetryAfter } from "../errors.js";

export interface Ending {
  type: "succeeded" | "failed" | "postponed" | "stopped";
  /** Further fields of the head, each after a comma. */
  fields: string;
  body: string;
}

export const STOPPED: Ending = { type: "stopped", fields: "", body: "" };

export function endingOf(error: unknown): Ending {
  if (error instanceof RetryAfter) {
    const after = Math.min(error.milliseconds, Number.MAX_SAFE_INTEGER);
    return { type: "postponed", fields: `,"after_ms":${after}`, body: error.message };
  }
  if (error instanceof PermanentError) {
    // A head that the worker cannot read would end the host, with all its attempts.
    const code = /^[\w.-]{1,64}$/.test(error.code) ? String(error.code) : "handler_error";
    return { type: "failed", fields: `,"code":"${code}","retry":false`, body: String(error.message) };
  }
  const body = error instanceof Error ? `${error.name}: ${error.message}` : show(error);
  return { type: "failed", fields: ',"code":"handler_error","retry":true', body };
}

/** With the stack and the causes, if it is an error. */
export function show(error: unknown): string {
  return typeof error === "string" ? error : inspect(error);
}
