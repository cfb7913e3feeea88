/**
 * One attempt, from its start to the frame that ends it.
 *
 * JavaScript has no exception that `catch` misses. If an interrupted wait rejected, a handler with a broad
 * `catch` would go on as if its approval had come. So a call that cannot be answered never settles: the
 * handler is *parked* there, and is collected with the attempt. Its `finally` blocks do not run, which is why
 * there is `defer`.
 *
 * An attempt is over when its handler has returned, thrown or been parked, and no step or save is under way.
 * A suspension and a stray exception end it without waiting for either.
 *
 * A handler that is parked in one branch may be running in another. So after a cancel or a timeout the last
 * frame is held back until it can run no more, and the worker kills it if that outlasts its grace. That of an
 * exclusive attempt is also held back after a suspension and a stray exception.
 */

import { setMaxListeners } from "node:events";
import { onAbort } from "../abort.js";
import { Context, type TaskDetails } from "../context.js";
import { LeaseholdError, PermanentError, RetryAfter } from "../errors.js";
import { decode } from "../json.js";
import type { Failure } from "../model.js";
import { check, toStore } from "../schema.js";
import type { Handler } from "../task.js";
import { within } from "../tracing.js";
import { type Ending, endingOf, STOPPED, show } from "./ending.js";
import type { Port } from "./frames.js";
import { settledOrAbandoned } from "./rest.js";
import { never, type Scope, scopes } from "./scope.js";

const FINAL_CODES = new Set(["invalid", "conflict", "too_large", "forbidden", "not_found", "child_failed"]);
const LOG_FRAME_BYTES = 1 << 20;

export type Reply =
  | string
  | {
      value?: unknown;
      message?: { topic: string; value: unknown };
      child?: string;
      outputs?: unknown[];
      refused?: Failure;
    };

/** What the worker says of a task. */
export type Description = TaskDetails & { secrets?: Record<string, string> };

export interface Step {
  readonly outer: Step | undefined;
  isOpen: boolean;
}

interface Call {
  readonly isWait: boolean;
  /** The step that cannot end without this call. */
  readonly step: Step | undefined;
  resolve(reply: Reply): void;
  reject(error: unknown): void;
  unlisten?: () => void;
}

export class Attempt {
  /** These end in the next turn of the event loop, by when Node has reported their unhandled rejections. */
  static #due: Attempt[] = [];

  readonly #number: number;
  readonly #port: Port;
  readonly #describe: () => Description;
  readonly #onEnd: (number: number, error: unknown) => void;
  #described: { details: TaskDetails; secrets: Record<string, string> } | undefined;
  #controller: AbortController | undefined;
  #calls: Map<number, Call> | undefined;
  #cleanups: (() => unknown)[] | undefined;
  /** The promises of the handler, and of its steps' work while that is under way. */
  readonly #promises = new Set<Promise<unknown>>();
  #lastCall = 0;
  /** Open steps, and open calls that are not waits. */
  #busy = 0;
  #ending: Ending | undefined;
  #error: unknown;
  /** Why the signal is aborted, or will be as soon as it is made. */
  #abortedFor: string | undefined;
  /** The cause of the stop, once there has been one. */
  #stop: string | undefined;
  #isParked = false;
  #hasStrayed = false;
  #phase: "running" | "cleaning" | "ended" = "running";

  constructor(
    number: number,
    port: Port,
    describe: () => Description,
    onEnd: (number: number, error: unknown) => void,
  ) {
    this.#number = number;
    this.#port = port;
    this.#describe = describe;
    this.#onEnd = onEnd;
  }

  get details(): TaskDetails {
    return this.#read().details;
  }

  secret(name: string): string | undefined {
    const { secrets } = this.#read();
    return Object.hasOwn(secrets, name) ? secrets[name] : undefined;
  }

  /** The secrets are kept apart, since a handler may print or return its details. */
  #read(): { details: TaskDetails; secrets: Record<string, string> } {
    if (!this.#described) {
      const { secrets = {}, ...details } = this.#describe();
      this.#described = { details, secrets };
    }
    return this.#described;
  }

  get traceparent(): string | undefined {
    try {
      return this.details.traceparent;
    } catch {
      // A value of the user's that cannot be read is for the handler to find, if it asks.
      return undefined;
    }
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Many steps at once may listen, and none can leak past the attempt.
      setMaxListeners(0, this.#controller.signal);
      if (this.#abortedFor) this.#abort(this.#abortedFor);
    }
    return this.#controller.signal;
  }

  start(handler: Handler, input: string): void {
    this.#enter({}, () => this.#promises.add(this.#run(handler, input)));
  }

  /** Runs code as this attempt's, and in its trace. */
  #enter<T>(scope: Scope, work: () => T): T {
    return scopes.run({ ...scope, attempt: this }, () => within(this, work));
  }

  async #run(handler: Handler, json: string): Promise<void> {
    try {
      let input = decode(json);
      if (handler.input) input = check(handler.input, input, "the input", "bad_input");
      if (input instanceof Promise) input = await input;
      const body = toStore(await handler.run(new Context(this), input), "the output");
      if (handler.output) await check(handler.output, decode(body), "the output", "bad_output");
      this.#ending ??= { type: "succeeded", fields: "", body };
    } catch (error) {
      this.#fail(error);
    }
    for (const [number, call] of this.#calls ?? []) {
      if (call.isWait && !innermostOpen(call.step)) this.#withdraw(number);
    }
    this.#endIfIdle();
  }

  /** Says whether the log still takes anything. */
  log(data: string | Uint8Array): boolean {
    if (this.#phase === "ended") return false;
    const bytes = typeof data === "string" ? Buffer.from(data) : data;
    for (let at = 0; at < bytes.length; at += LOG_FRAME_BYTES) {
      this.#port.send(this.#head("log"), bytes.subarray(at, at + LOG_FRAME_BYTES));
    }
    this.#port.flush();
    return true;
  }

  defer(cleanup: () => unknown): void {
    if (this.#phase === "ended") {
      void this.#cleanUp([cleanup]);
    } else {
      this.#cleanups ??= [];
      this.#cleanups.push(cleanup);
    }
  }

  call(verb: string, { isUrgent = false } = {}): Promise<Reply> {
    const step = this.#enclosingStep();
    if (!this.#admits(step)) return never();
    const reply = this.#ask(++this.#lastCall, verb, step, false);
    if (isUrgent) this.#port.flush();
    return reply;
  }

  wait(verb: string, signal: AbortSignal | undefined): Promise<Reply> {
    const step = this.#enclosingStep();
    if (!this.#admits(step)) return never();
    if (this.#stop) {
      this.#park(step);
      return never();
    }
    signal?.throwIfAborted();
    const number = ++this.#lastCall;
    const reply = this.#ask(number, verb, step, true);
    const call = this.#calls?.get(number);
    if (signal && call) {
      const giveUp = (): void => {
        this.#withdraw(number);
        call.reject(signal.reason);
      };
      call.unlisten = onAbort(signal, giveUp);
    }
    return reply;
  }

  /** Gives what is saved under the name, or else runs `work` and saves the JSON that it gives. */
  async step(name: string, work: () => Promise<string>): Promise<{ saved: unknown } | undefined> {
    const outer = this.#enclosingStep();
    if (!this.#admits(outer)) return never();
    const [step, number] = [{ outer, isOpen: true }, ++this.#lastCall];
    let working: Promise<string> | undefined;
    this.#busy++;
    try {
      const begin = JSON.stringify({ step: { name, inner: outer !== undefined } });
      const reply = await this.#ask(number, begin, step, false);
      if (typeof reply === "object") return { saved: reply.value };
      if (this.#phase !== "running") return never();
      if (this.#stop) {
        // The stop was read together with the reply. Work that began now would never hear the abort.
        this.#withdraw(number);
        this.#park(step);
        return never();
      }
      // A step stays under the handler's active span, unless a callback has brought it out of the handler's scope.
      const isInScope = scopes.getStore()?.attempt === this;
      working = isInScope ? scopes.run({ attempt: this, step }, work) : this.#enter({ step }, work);
      this.#promises.add(working);
      const json = await working;
      await this.#ask(++this.#lastCall, `{"finish":{"step":${number},"value":${json}}}`, step, false);
      return undefined;
    } catch (error) {
      if (this.#phase !== "running") return never();
      this.#withdraw(number);
      throw error;
    } finally {
      if (working) this.#promises.delete(working);
      this.#leave(step);
    }
  }

  onReply(number: number, json: string): void {
    const call = this.#take(number);
    if (!call) return;
    const reply = decode(json) as Reply;
    const refusal = typeof reply === "object" ? reply.refused : undefined;
    if (!refusal) call.resolve(reply);
    else if (refusal.code === "lease_lost") this.#park(call.step);
    else if (FINAL_CODES.has(refusal.code)) call.reject(new PermanentError(refusal.message, refusal));
    else call.reject(new LeaseholdError(refusal.code, refusal.message));
  }

  onStop(cause: string): void {
    this.#stop ??= cause;
    this.#port.send(this.#head("stopping"));
    this.#port.flush();
    if (cause !== "stopped") {
      this.#end("the task was suspended or handed back");
      return;
    }
    for (const [number, call] of this.#calls ?? []) {
      if (!call.isWait) continue;
      this.#withdraw(number);
      this.#park(call.step);
    }
    this.#abort("the attempt was stopped by a cancel, a timeout, a hand-back or the loss of its lease");
  }

  /** Takes an uncaught exception or an unhandled rejection of the handler's. */
  onStrayError(error: unknown): void {
    if (this.#isOwnAbort(error)) return;
    if (this.#phase !== "running" || this.#stop) {
      this.#report(error);
      return;
    }
    if (this.#ending?.type === "succeeded") this.#ending = undefined;
    this.#hasStrayed = true;
    this.#fail(error);
    // What has thrown may be what a step is waiting for, so steps are not waited for.
    this.#end("the attempt has failed");
  }

  #head(type: string, fields = ""): string {
    return `{"type":"${type}","attempt":${this.#number}${fields}}`;
  }

  #enclosingStep(): Step | undefined {
    const scope = scopes.getStore();
    if (scope?.attempt !== this) return undefined;
    if (scope.isCleanup)
      throw new Error("a function given to `defer` runs too late to use the context's verbs");
    return innermostOpen(scope.step);
  }

  /** Once the handler is done, only the steps that it has left under way may go on. */
  #admits(step: Step | undefined): boolean {
    return this.#phase === "running" && (!this.#ending || step !== undefined);
  }

  #ask(number: number, verb: string, step: Step | undefined, isWait: boolean): Promise<Reply> {
    if (this.#phase !== "running") return never();
    return new Promise((resolve, reject) => {
      this.#calls ??= new Map();
      this.#calls.set(number, { isWait, step, resolve, reject });
      if (!isWait) this.#busy++;
      this.#port.send(this.#head("call", `,"call":${number}`), verb);
    });
  }

  #take(number: number): Call | undefined {
    const call = this.#calls?.get(number);
    if (!call) return undefined;
    this.#calls?.delete(number);
    call.unlisten?.();
    if (!call.isWait) this.#busy--;
    this.#endIfIdle();
    return call;
  }

  #withdraw(number: number): void {
    this.#take(number);
    this.#port.send(this.#head("withdraw", `,"call":${number}`));
  }

  #leave(step: Step): void {
    if (step.isOpen) this.#busy--;
    step.isOpen = false;
    this.#endIfIdle();
  }

  #park(within: Step | undefined): void {
    this.#isParked = true;
    for (let step = within; step; step = step.outer) this.#leave(step);
    this.#endIfIdle();
  }

  #fail(error: unknown): void {
    if (!(error instanceof RetryAfter) && !this.#isOwnAbort(error)) this.#report(error);
    if (!this.#ending) [this.#ending, this.#error] = [endingOf(error), error];
  }

  #report(error: unknown): void {
    const text = `${show(error)}\n`;
    if (!this.log(text)) process.stderr.write(`leasehold: after the end of ${this.details.id}: ${text}`);
  }

  #isOwnAbort(error: unknown): boolean {
    return this.#abortedFor !== undefined && error instanceof Error && error.name === "AbortError";
  }

  #abort(why: string): void {
    this.#abortedFor ??= why;
    const controller = this.#controller;
    if (!controller || controller.signal.aborted) return;
    // What its listeners print or throw is this attempt's.
    this.#enter({}, () => controller.abort(new DOMException(why, "AbortError")));
  }

  get #isOver(): boolean {
    return this.#busy === 0 && (this.#ending !== undefined || this.#isParked);
  }

  #endIfIdle(): void {
    if (this.#isOver && Attempt.#due.push(this) === 1) setImmediate(Attempt.#endDue);
  }

  static #endDue(): void {
    for (const attempt of Attempt.#due.splice(0)) {
      if (attempt.#isOver) attempt.#end("the attempt has ended");
    }
  }

  #end(why: string): void {
    if (this.#phase !== "running") return;
    this.#phase = "cleaning";
    for (const call of this.#calls?.values() ?? []) call.unlisten?.();
    this.#calls = undefined;
    this.#abort(why);
    if (this.#cleanups) void this.#cleanUp(this.#cleanups).then(() => this.#comeToRest());
    else this.#comeToRest();
  }

  /** It follows the cleanups, which may clear a timer or close a socket that could resume the handler. */
  #comeToRest(): void {
    const mayBeRunning = this.#stop !== undefined || this.#hasStrayed;
    const mustRest = this.#stop === "stopped" || (mayBeRunning && this.details.exclusive);
    const rests = mustRest ? Array.from(this.#promises, settledOrAbandoned) : undefined;
    this.#promises.clear();
    // The listeners of an aborted signal never run again, but what they refer to would seem to be alive.
    if (rests) this.#controller = undefined;
    if (rests) void Promise.all(rests).then(() => this.#sendEnding());
    else this.#sendEnding();
  }

  async #cleanUp(cleanups: (() => unknown)[]): Promise<void> {
    for (let cleanup = cleanups.pop(); cleanup; cleanup = cleanups.pop()) {
      try {
        await this.#enter({ isCleanup: true }, async () => cleanup());
      } catch (error) {
        this.#report(error);
      }
    }
  }

  #sendEnding(): void {
    const { type, fields, body } = (!this.#stop && this.#ending) || STOPPED;
    this.#phase = "ended";
    this.#port.send(this.#head(type, fields), body);
    this.#onEnd(this.#number, this.#error);
  }
}

function innermostOpen(step: Step | undefined): Step | undefined {
  return !step || step.isOpen ? step : innermostOpen(step.outer);
}
