import { type Duration, milliseconds } from "./duration.js";
import type { Failure } from "./model.js";

/**
 * A call was refused, or got no answer. `code` is the server's, such as `not_found`, or else `unreachable`
 * or `protocol`. Later servers may have more codes.
 */
export class LeaseholdError extends Error {
  override name = "LeaseholdError";
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The task or job whose result was asked for has ended without one. */
export class FailedError extends LeaseholdError {
  override name = "FailedError";
  readonly id: string;
  /** `failed`, `cancelled` or `skipped`. */
  readonly state: string;

  constructor({ id, state, error }: { id: string; state: string; error?: Failure | null }) {
    const how = state === "failed" ? "has failed" : `was ${state}`;
    super(error?.code ?? state, `${id} ${how}${error ? `: ${error.message}` : ""}`);
    this.id = id;
    this.state = state;
  }
}

/** A handler throws this to fail its task with no retry. */
export class PermanentError extends LeaseholdError {
  override name = "PermanentError";

  constructor(message: string, options?: ErrorOptions & { code?: string }) {
    super(options?.code ?? "handler_error", message, options);
  }
}

/** A handler throws this to be tried again later, as after a 429. It spends no retry. */
export class RetryAfter extends Error {
  override name = "RetryAfter";
  readonly milliseconds: number;

  constructor(after: Duration, why = "") {
    super(why);
    this.milliseconds = milliseconds(after);
  }
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : String(error);
}

export function hasCode(error: unknown, code: string): boolean {
  return error instanceof Error && "code" in error && error.code === code;
}
