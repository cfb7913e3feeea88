import { type Duration, milliseconds } from "./duration.js";
import { LeaseholdError, PermanentError } from "./errors.js";
import type { Attempt, Reply } from "./host/attempt.js";
import { decode, type Stored } from "./json.js";
import type { TaskSpec, TaskState } from "./model.js";
import { check, type Schema, toStore } from "./schema.js";
import { type InputArguments, Task } from "./task.js";

/** What a handler may know of its task. What the task lacks is `null` or empty. */
export interface TaskDetails {
  id: string;
  /** From 1. Every suspension and retry begins another. */
  attempt: number;
  /** Whether a failure now is final. */
  last_try: boolean;
  exclusive: boolean;
  name: string | null;
  key: string | null;
  queue: string;
  tenant: string;
  meta: Record<string, string>;
  job: string | null;
  schedule: string | null;
  scheduled_at: string | null;
  parent: string | null;
  item: unknown;
  needs: Record<string, unknown> | null;
  states: Record<string, TaskState> | null;
  env: Record<string, string>;
  workdir: string | null;
  /** The attempt's fresh folder, if it has one. */
  files?: string;
  devices: Record<string, string[]>;
  worker: string;
  /** The W3C trace context of the attempt, if the task is in a trace. */
  traceparent?: string;
}

export interface WaitOptions {
  /**
   * Gives up the wait, as for the loser of a `Promise.race`. It then rejects with the signal's reason. A
   * `receive` takes no later message, but one that crosses the abort is saved under its name.
   */
  signal?: AbortSignal | undefined;
}

export interface ReceiveOptions<T> extends WaitOptions {
  /** Counts from when the first attempt came here. */
  timeout?: Duration | undefined;
  schema?: Schema<unknown, T> | undefined;
}

/** A task that `spawn` has submitted. */
export class Child<Output = unknown> {
  readonly id: string;
  /** @internal */
  readonly schema: Schema | undefined;
  /** Only the compiler has this. */
  declare readonly "~output"?: Output;

  /** @internal */
  constructor(id: string, schema: Schema | undefined) {
    this.id = id;
    this.schema = schema;
  }
}

type Outputs<Children> = {
  -readonly [Index in keyof Children]: Children[Index] extends Child<infer Output> ? Output : unknown;
};

/**
 * A handler's means to keep its progress. An attempt always starts from the top, and finds by name what
 * earlier attempts have saved. A wait that is interrupted neither resolves nor rejects: see `defer`.
 */
export class Context {
  readonly #attempt: Attempt;

  /** @internal */
  constructor(attempt: Attempt) {
    this.#attempt = attempt;
  }

  get task(): TaskDetails {
    return this.#attempt.details;
  }

  /** The attempt's fresh folder. What `keep` names is stored from there. The process does not run in it. */
  get files(): string {
    if (this.task.files) return this.task.files;
    const remedy = "give it `files` or `keep`, or a need that has `keep`";
    throw new LeaseholdError("invalid", `the task has no folder: ${remedy}`);
  }

  /** The value of one of the task's `secrets`. The worker masks it in logs, errors and progress. */
  secret(name: string): string {
    const value = this.#attempt.secret(name);
    if (value !== undefined) return value;
    const message = `the task has not asked for the secret "${name}": add it to \`secrets\``;
    throw new PermanentError(message, { code: "invalid" });
  }

  /** Is aborted when the attempt is told to stop or is suspended, and at the latest when it has ended. */
  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  /** Runs `cleanup` however the attempt ends, even at a wait, unlike `finally`. The last runs first. */
  defer(cleanup: () => unknown): void {
    this.#attempt.defer(cleanup);
  }

  /**
   * Gives what is saved under the name. If there is nothing, it runs `work` and saves the result. That goes
   * through JSON the first time too, so that every attempt sees the same.
   */
  step<T>(name: string, work: () => T): Promise<Stored<Awaited<T>>>;
  step<In, Out>(
    name: string,
    work: () => NoInfer<In> | PromiseLike<NoInfer<In>>,
    options: { schema: Schema<In, Out> },
  ): Promise<Out>;
  async step(name: string, work: () => unknown, { schema }: { schema?: Schema } = {}): Promise<unknown> {
    let fresh: unknown;
    const found = await this.#attempt.step(name, async () => {
      const what = `the result of the step "${name}"`;
      const json = toStore(await work(), what);
      fresh = decode(json);
      if (schema) fresh = await check(schema, fresh, what, "bad_output");
      return json;
    });
    return found ? fitSaved(schema, found.saved, name) : fresh;
  }

  /**
   * Saves a value that may be replaced, such as a checkpoint. `files` names paths and globs in `ctx.files` to
   * copy with it, and `load` puts them back.
   */
  async save(
    name: string,
    value: unknown,
    { files = [] }: { files?: readonly string[] } = {},
  ): Promise<void> {
    const fields = `"name":${JSON.stringify(name)},"value":${toStore(value, `the value "${name}"`)}`;
    await this.#attempt.call(
      files.length === 0
        ? `{"save":{${fields}}}`
        : `{"save_files":{${fields},"files":${JSON.stringify(files)}}}`,
    );
  }

  /** Gives `undefined` if nothing is saved under the name. */
  async load<T = unknown>(name: string, options?: { schema?: Schema<unknown, T> }): Promise<T | undefined> {
    const reply = await this.#attempt.call(JSON.stringify({ load_files: { name } }));
    return typeof reply === "object" ? (fitSaved(options?.schema, reply.value, name) as T) : undefined;
  }

  /** Waits until this long after the first attempt came here. */
  async sleep(name: string, duration: Duration, options?: WaitOptions): Promise<void> {
    await this.#wait({ sleep: { name, duration_ms: milliseconds(duration) } }, options);
  }

  /** Takes the oldest message of the topic, which is by default the name. A timeout gives `undefined`. */
  receive<T = unknown>(
    name: string,
    options?: ReceiveOptions<T> & { topic?: string; timeout?: undefined },
  ): Promise<T>;
  receive<T = unknown>(name: string, options: ReceiveOptions<T> & { topic?: string }): Promise<T | undefined>;
  async receive(name: string, options: ReceiveOptions<unknown> & { topic?: string } = {}): Promise<unknown> {
    return (await this.receiveAny(name, [options.topic ?? name], options))?.value;
  }

  /** Takes the oldest message of any of the topics. A timeout gives `undefined`. */
  async receiveAny<T = unknown>(
    name: string,
    topics: readonly string[],
    options: ReceiveOptions<T> = {},
  ): Promise<{ topic: string; value: T } | undefined> {
    const { timeout, schema } = options;
    const timeout_ms = timeout === undefined ? null : milliseconds(timeout);
    const reply = await this.#wait({ receive: { name, topics, timeout_ms } }, options);
    if (typeof reply !== "object" || !reply.message) return undefined;
    const { topic, value } = reply.message;
    const what = `the message that "${name}" has received`;
    return { topic, value: (schema ? await check(schema, value, what, "bad_input") : value) as T };
  }

  /** Submits a child, once for the name. */
  spawn<In, Out>(
    name: string,
    task: Task<In, Out>,
    ...input: InputArguments<NoInfer<In>>
  ): Promise<Child<Out>>;
  spawn(name: string, task: TaskSpec & { spec?: never }): Promise<Child>;
  async spawn(name: string, task: Task<unknown, unknown> | TaskSpec, input?: unknown): Promise<Child> {
    const json = toStore(task instanceof Task ? task.spec(input) : task, `the child "${name}"`);
    const reply = await this.#attempt.call(`{"spawn":{"name":${JSON.stringify(name)},"task":${json}}}`);
    return new Child((reply as { child: string }).child, task instanceof Task ? task.output : undefined);
  }

  /** Gives the children's outputs once all are final. It rejects if one has not succeeded. */
  async join<const Children extends readonly (Child | string)[]>(
    children: Children,
    options?: WaitOptions,
  ): Promise<Outputs<Children>> {
    const ids = children.map((child) => {
      if (child instanceof Promise) throw new TypeError("join was given a promise: await each spawn first");
      return typeof child === "string" ? child : child.id;
    });
    const { outputs } = (await this.#wait({ join: { children: ids } }, options)) as { outputs: unknown[] };
    for (const [index, child] of children.entries()) {
      if (typeof child === "string" || !child.schema) continue;
      outputs[index] = await check(child.schema, outputs[index], `the output of ${child.id}`, "bad_input");
    }
    return outputs as Outputs<Children>;
  }

  /** Says how far the attempt has come, from 0 to 1. It is shown, and not stored. */
  async progress(fraction: number, text = ""): Promise<void> {
    await this.#attempt.call(toStore({ progress: { fraction, text } }, "the progress"), { isUrgent: true });
  }

  /** Adds an event for the task's end user. */
  async emit(value: unknown): Promise<void> {
    await this.#attempt.call(`{"emit":{"value":${toStore(value, "the event")}}}`, { isUrgent: true });
  }

  /** Waits until a server has committed all that the attempt has saved. */
  async sync(): Promise<void> {
    await this.#attempt.call('"sync"');
  }

  #wait(verb: object, { signal }: WaitOptions = {}): Promise<Reply> {
    return this.#attempt.wait(JSON.stringify(verb), signal);
  }
}

function fitSaved(schema: Schema | undefined, value: unknown, name: string): unknown {
  const what = `the value that is saved as "${name}", which \`leasehold retry --forget\` can drop,`;
  return schema ? check(schema, value, what, "bad_input") : value;
}
