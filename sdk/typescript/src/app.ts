import { Client } from "./client/client.js";
import { type CallOptions, Link } from "./client/link.js";
import type { ClientOptions } from "./client/settings.js";
import type { Context } from "./context.js";
import { Job } from "./job.js";
import type { Stored } from "./json.js";
import { declaringModule, localStoreFor } from "./local.js";
import type { JobOptions, JobSpec, ScheduleOptions, ScheduleSpec, TaskOptions, TaskSpec } from "./model.js";
import type { Schema } from "./schema.js";
import { type Handler, Task } from "./task.js";

/** @internal The apps of this process that have tasks. The host of a local store serves them all. */
export const apps: App[] = [];

type Run<Input, Result> = (context: Context, input: Input) => Result | PromiseLike<Result>;
type Declaration = TaskOptions & { input?: Schema | undefined; output?: Schema | undefined };

/** A set of handlers, with their hooks and schedules, and the client by which they are submitted. */
export class App {
  /** @internal */
  readonly handlers = new Map<string, Handler>();
  /** @internal */
  readonly queues = new Set<string>();
  /** @internal The files that a host must import to have these handlers and hooks. */
  readonly modules = new Set<string>();
  /** @internal */
  readonly startupHooks: (() => unknown)[] = [];
  /** @internal */
  readonly shutdownHooks: (() => unknown)[] = [];
  /** @internal The client of a test's server, while that runs. */
  testClient: Client | undefined;
  readonly #client: Client;
  readonly #schedules = new Map<string, ScheduleSpec>();

  constructor(options: ClientOptions = {}) {
    this.#client = new Client(new Link(options, (server) => localStoreFor(this, apps, server)));
  }

  /** With no server named or listening, its first call starts a local store with a worker for this app. */
  get client(): Client {
    return this.testClient ?? this.#client;
  }

  /**
   * Declares the handler of a kind. `input` and `output` are validators: the first checks what the handler
   * gets, and the second what it gives. The other options are the defaults of each task that is submitted.
   */
  task<Input = void, Result = void>(kind: string, handler: Run<Input, Result>): Task<Input, Stored<Result>>;
  task<Input, Parsed, Result, Output>(
    kind: string,
    options: TaskOptions & { input: Schema<Input, Parsed>; output: Schema<Result, Output> },
    handler: Run<NoInfer<Parsed>, NoInfer<Result>>,
  ): Task<Input, Output>;
  task<Input, Parsed, Result>(
    kind: string,
    options: TaskOptions & { input: Schema<Input, Parsed>; output?: undefined },
    handler: Run<NoInfer<Parsed>, Result>,
  ): Task<Input, Stored<Result>>;
  task<Result, Output, Input = void>(
    kind: string,
    options: TaskOptions & { input?: undefined; output: Schema<Result, Output> },
    handler: Run<Input, NoInfer<Result>>,
  ): Task<Input, Output>;
  task<Input = void, Result = void>(
    kind: string,
    options: TaskOptions & { input?: undefined; output?: undefined },
    handler: Run<Input, Result>,
  ): Task<Input, Stored<Result>>;
  task(
    kind: string,
    ...rest: [Run<never, unknown>] | [Declaration, Run<never, unknown>]
  ): Task<never, unknown> {
    const [{ input, output, ...options }, run] = rest.length === 1 ? [{} as Declaration, rest[0]] : rest;
    if (typeof kind !== "string" || kind === "" || typeof run !== "function") {
      throw new TypeError(
        'declare a task as app.task("kind", handler) or app.task("kind", options, handler)',
      );
    }
    if ([input, output].some((schema) => schema !== undefined && !schema?.["~standard"])) {
      throw new TypeError(`the \`input\` and \`output\` of "${kind}" must be Standard Schema validators`);
    }
    if (this.handlers.has(kind)) throw new TypeError(`the app already has a task of the kind "${kind}"`);
    if (this.handlers.size === 0) apps.push(this);
    this.handlers.set(kind, { run, input, output });
    this.queues.add(options.queue ?? "default");
    this.#noteModule();
    return new Task(this, kind, options);
  }

  /** Runs in each host before it takes tasks. If it throws, the worker does not start. */
  onStartup(hook: () => unknown): void {
    this.startupHooks.push(hook);
    this.#noteModule();
  }

  /** Runs in each host when its worker exits, within 30 seconds. The last hook runs first. */
  onShutdown(hook: () => unknown): void {
    this.shutdownHooks.push(hook);
    this.#noteModule();
  }

  /** Begins a job. */
  job(name: string, options: JobOptions = {}): Job {
    return new Job(this, name, options);
  }

  /** Declares a schedule, which a worker sets when it starts. `work` is a `task.spec(input)` or a job. */
  schedule(name: string, when: ScheduleOptions, work: (TaskSpec & { spec?: never }) | JobSpec | Job): void {
    if (this.#schedules.has(name)) throw new TypeError(`the app already has a schedule "${name}"`);
    if (work instanceof Task) throw new TypeError("a schedule takes `task.spec(input)`, and not the task");
    const spec = work instanceof Job ? work.spec() : work;
    this.#schedules.set(name, "tasks" in spec ? { ...when, job: spec } : { ...when, task: spec });
  }

  /** Adds or updates the declared schedules. It removes none. */
  async syncSchedules({ signal }: CallOptions = {}): Promise<void> {
    for (const [name, spec] of this.#schedules) await this.client.schedules.set(name, spec, { signal });
  }

  #noteModule(): void {
    const module = declaringModule();
    if (module) this.modules.add(module);
  }
}
