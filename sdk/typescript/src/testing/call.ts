/** Calls a handler in this process. The host's own `Attempt` runs it, and this file plays the worker. */

import type { App } from "../app.js";
import type { TaskDetails } from "../context.js";
import { messageOf } from "../errors.js";
import { Attempt, type Description, type Reply } from "../host/attempt.js";
import type { Port } from "../host/frames.js";
import { scopes } from "../host/scope.js";
import { decode, encode } from "../json.js";
import type { TaskSpec } from "../model.js";
import { check } from "../schema.js";
import type { Handler, Task } from "../task.js";

export interface CallSetup {
  /** The results of steps and the values that earlier attempts have saved, by name. */
  saved?: Record<string, unknown>;
  /** The messages that have been sent, by topic and oldest first. */
  messages?: Record<string, readonly unknown[]>;
  /** The outputs of children, by the name of their `spawn`. Any other child of the app is really called. */
  children?: Record<string, unknown>;
  /** What `ctx.task` is to say. */
  task?: Partial<TaskDetails>;
  /** Values by name, of which a task gets those that it asks for. Nothing is masked. */
  secrets?: Record<string, string>;
  /** Stops the attempt, as a cancel would. */
  signal?: AbortSignal;
}

export type Outcome<Output> = {
  /** The results of steps and the saved values, which another call can take as its `saved`. */
  saved: Record<string, unknown>;
  events: unknown[];
  spawned: Record<string, TaskSpec>;
} & (
  | { state: "succeeded"; output: Output }
  /** `waiting` means that it needs a message that it was not given. */
  | { state: "waiting" | "stopped"; output?: undefined }
);

interface Fields {
  name: string;
  value: unknown;
  step: number;
  topics: string[];
  timeout_ms: number | null;
  task: TaskSpec;
  children: string[];
}

/**
 * Runs one attempt with no server. Sleeps take no time, and neither does the timeout of a `receive` that has
 * no message. It rejects with what the handler throws. The app's hooks do not run.
 */
export async function callHandler<Input, Output>(
  task: Task<Input, Output>,
  input: NoInfer<Input>,
  setup: CallSetup = {},
): Promise<Outcome<Output>> {
  const outcome = await new StandIn(task.app, setup).run(task.kind, input, task.toJSON().secrets);
  if (outcome.state === "succeeded" && task.output) {
    outcome.output = await check(task.output, outcome.output, "the output", "bad_output");
  }
  return outcome as Outcome<Output>;
}

const refuse = (code: string, message: string): Reply => ({ refused: { code, message } });

class StandIn implements Port {
  readonly #app: App;
  readonly #setup: CallSetup;
  readonly #saved: Map<string, unknown>;
  readonly #mailbox: Map<string, unknown[]>;
  readonly #events: unknown[] = [];
  readonly #spawned = new Map<string, TaskSpec>();
  /** The verb that has each name, and the name that each open step or receive has taken. */
  readonly #verbs = new Map<string, string>();
  readonly #steps = new Map<number, string>();
  readonly #stuck = new Map<number, string | undefined>();
  #answering = 0;
  #attempt: Attempt | undefined;
  #ending = { type: "", body: "" };

  constructor(app: App, setup: CallSetup) {
    this.#app = app;
    this.#setup = setup;
    this.#saved = new Map(Object.entries(setup.saved ?? {}));
    this.#mailbox = new Map(Object.entries(setup.messages ?? {}).map(([topic, all]) => [topic, [...all]]));
  }

  async run(kind: string, input: unknown, asked: TaskSpec["secrets"] = []): Promise<Outcome<unknown>> {
    const { signal, task, secrets: given = {} } = this.#setup;
    signal?.throwIfAborted();
    const names = [asked].flat();
    const missing = names.find((name) => !Object.hasOwn(given, name));
    if (missing) throw new Error(`the task asks for the secret "${missing}": give its value in \`secrets\``);
    const secrets = Object.fromEntries(Object.entries(given).filter(([name]) => names.includes(name)));
    const stop = (): void => this.#attempt?.onStop("stopped");
    signal?.addEventListener("abort", stop);
    const error = await new Promise((resolve) => {
      const describe = (): Description => ({ ...DETAILS, ...task, secrets });
      this.#attempt = new Attempt(1, this, describe, (_, thrown) => resolve(thrown));
      this.#attempt.start(this.#app.handlers.get(kind) as Handler, encode(input, "the input"));
    }).finally(() => signal?.removeEventListener("abort", stop));
    const { type, body } = this.#ending;
    if (type === "failed" || type === "postponed") throw error;
    const [saved, spawned] = [Object.fromEntries(this.#saved), Object.fromEntries(this.#spawned)];
    const effects = { saved, spawned, events: this.#events };
    if (type === "succeeded") return { state: type, output: decode(body), ...effects };
    return { state: signal?.aborted ? "stopped" : "waiting", ...effects };
  }

  flush(): void {}

  send(head: string, body: string | Uint8Array = ""): void {
    const { type, call } = JSON.parse(head) as { type: string; call: number };
    if (type === "call") {
      void this.#serve(call, decode(String(body)));
    } else if (type === "withdraw") {
      const name = this.#steps.get(call) ?? this.#stuck.get(call);
      if (name !== undefined) this.#verbs.delete(name);
      this.#steps.delete(call);
      this.#stuck.delete(call);
      this.#suspendIfStuck();
    } else if (type !== "log" && type !== "stopping") {
      this.#ending = { type, body: String(body) };
    }
  }

  async #serve(call: number, request: unknown): Promise<void> {
    const [verb, fields] = request === "sync" ? [request, {}] : (Object.entries(request as object)[0] ?? []);
    this.#answering++;
    const answer = this.#answer(call, verb ?? "", fields);
    if (answer === undefined) this.#stuck.set(call, fields.name);
    const reply = await answer;
    // A turn of the event loop, as a real reply takes, so that a handler's loop leaves room for timers.
    await new Promise(setImmediate);
    this.#answering--;
    if (reply !== undefined) this.#attempt?.onReply(call, encode(reply, "what the test has given"));
    else if (answer !== undefined) this.#stuck.set(call, undefined);
    this.#suspendIfStuck();
  }

  #suspendIfStuck(): void {
    setImmediate(() => {
      const isStuck = this.#stuck.size > 0 && this.#answering === 0 && this.#steps.size === 0;
      if (isStuck) this.#attempt?.onStop("suspended");
    });
  }

  /** Gives nothing if the call would have to wait. */
  #answer(call: number, asked: string, fields: Fields): Reply | undefined | Promise<Reply | undefined> {
    // Files stay where they are.
    const verb = asked.replace(/_files$/, "");
    const { name, value } = fields;
    if (name !== undefined && verb !== "load") {
      const earlier = this.#verbs.get(name);
      if (earlier && (earlier !== "save" || verb !== "save")) {
        return refuse("conflict", `the name "${name}" is used twice: in a loop, put the count in it`);
      }
      this.#verbs.set(name, verb);
    }
    switch (verb) {
      case "load":
        return this.#saved.has(name) ? { value: this.#saved.get(name) ?? null } : "nothing";
      case "step":
        if (this.#saved.has(name)) return { value: this.#saved.get(name) ?? null };
        this.#steps.set(call, name);
        return "run";
      case "finish":
        this.#saved.set(this.#steps.get(fields.step) ?? "", value);
        this.#steps.delete(fields.step);
        return "done";
      case "save":
        this.#saved.set(name, value);
        return "done";
      case "emit":
        this.#events.push(value);
        return "done";
      case "receive":
        return this.#receive(fields);
      case "spawn":
        this.#spawned.set(name, fields.task);
        return { child: name };
      case "join":
        return this.#join(fields.children);
      default:
        return "done";
    }
  }

  #receive({ name, topics, timeout_ms }: Fields): Reply | undefined {
    for (const [topic, values] of this.#mailbox) {
      if (values.length === 0 || !topics.includes(topic)) continue;
      return { message: { topic, value: values.shift() ?? null } };
    }
    if (timeout_ms !== null) return "nothing";
    const problem = `"${name}" waits within a step, and the test has given no message for it`;
    return scopes.getStore()?.step?.isOpen ? refuse("not_found", problem) : undefined;
  }

  async #join(names: readonly string[]): Promise<Reply | undefined> {
    const { children = {}, secrets = {} } = this.#setup;
    const outputs: unknown[] = [];
    for (const name of names) {
      const { kind = "", input, secrets: asked } = this.#spawned.get(name) ?? {};
      if (Object.hasOwn(children, name)) {
        outputs.push(children[name]);
        continue;
      }
      if (!this.#app.handlers.has(kind)) {
        return refuse("not_found", `the app cannot run the child "${name}": give its output in \`children\``);
      }
      try {
        const outcome = await new StandIn(this.#app, { task: { id: name }, secrets }).run(kind, input, asked);
        if (outcome.state !== "succeeded") return undefined;
        outputs.push(outcome.output);
      } catch (error) {
        return refuse("child_failed", `the child "${name}" has failed: ${messageOf(error)}`);
      }
    }
    return { outputs };
  }
}

const DETAILS: TaskDetails = {
  id: "test",
  attempt: 1,
  last_try: true,
  exclusive: false,
  name: null,
  key: null,
  queue: "default",
  tenant: "default",
  meta: {},
  job: null,
  schedule: null,
  scheduled_at: null,
  parent: null,
  item: null,
  needs: null,
  states: null,
  env: {},
  workdir: null,
  devices: {},
  worker: "test",
};
