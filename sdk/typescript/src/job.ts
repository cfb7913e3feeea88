/** Jobs whose edges have types. docs/job-files.md describes the `$from` inputs by which they are recorded. */

import type { App } from "./app.js";
import type { Client } from "./client/client.js";
import type { CallOptions, SubmitOptions } from "./client/link.js";
import { FailedError, LeaseholdError } from "./errors.js";
import { checkServedLocally } from "./local.js";
import type { Allowance, JobEntry, JobInfo, JobOptions, JobSpec, Sent, TaskSpec } from "./model.js";
import { Run } from "./run.js";
import type { Schema } from "./schema.js";
import type { Task } from "./task.js";

const OUTPUTS_AT_ONCE = 32;

/** Stands for a value that a task of the job will have made. */
export class Output<out T> {
  /** @internal The entry that makes it, or none for the item of an `each`. */
  readonly entry: { job: Job; name: string; fansOut: boolean; schema: Schema | undefined } | undefined;
  /** Only the compiler has this. */
  declare readonly "~value": T;

  /** @internal */
  constructor(entry?: Output<T>["entry"]) {
    this.entry = entry;
  }

  toJSON(): never {
    const remedy = "pass it as the whole input, or as an element of an array that is the input";
    throw new LeaseholdError("invalid", `a task's output cannot be put inside an object: ${remedy}`);
  }
}

/** A task's input: a value, an output, or an array with outputs among its elements. */
export type Source<T> =
  T | Output<T> | (T extends readonly unknown[] ? { readonly [Index in keyof T]: Source<T[Index]> } : never);

export interface EntryOptions {
  /** Tasks to wait for, besides those whose outputs are in the input. */
  needs?: readonly Output<unknown>[];
  when?: "succeeded" | "always";
}

export interface EachOptions extends EntryOptions {
  /** How many items may be under way at once, each until the end of its chain. */
  parallel?: number | undefined;
}

type Items<Item> = readonly Item[] | Output<readonly Item[]>;
type AnyTask = Task<unknown, unknown>;
type Wire = "item" | { need: string } | { value: unknown } | { all: Wire[] };

/** A graph of tasks, as `app.job` begins it. */
export class Job {
  readonly #app: App;
  readonly #fields: Omit<JobSpec, "tasks">;
  readonly #entries = new Map<string, JobEntry>();

  /** @internal */
  constructor(app: App, name: string, options: JobOptions) {
    this.#app = app;
    this.#fields = { ...options, name };
  }

  task<In, Out>(
    name: string,
    task: Task<In, Out>,
    input: NoInfer<Source<In>>,
    options: EntryOptions = {},
  ): Output<Out> {
    return this.#add(name, options, task.output, (needs) => this.#specOf(task, input, needs));
  }

  /** Runs the task for each item, and stands for the list of their outputs. */
  each<In, Out>(
    name: string,
    task: Task<In, Out>,
    items: Items<NoInfer<In>>,
    options?: EachOptions & { input?: undefined },
  ): Output<Out[]>;
  /** `input` makes each task's input of its item and anything else, as in `(item) => [item, settings]`. */
  each<Item, In, Out, const Input extends Source<In>>(
    name: string,
    task: Task<In, Out>,
    items: Items<Item>,
    options: EachOptions & { input: (item: Output<Item>) => Input },
  ): Output<Out[]>;
  each(
    name: string,
    task: AnyTask,
    items: Items<unknown>,
    options: EachOptions & { input?: ((item: Output<unknown>) => unknown) | undefined } = {},
  ): Output<unknown> {
    const each = items instanceof Output ? { from: this.#nameOf(items) } : items;
    const input = options.input ? options.input(new Output()) : new Output();
    return this.#add(name, options, task.output, (needs) => ({ ...this.#specOf(task, input, needs), each }));
  }

  /** Runs the task for each combination of the values, which it takes as an object. */
  matrix<In extends Record<string, string>, Out>(
    name: string,
    task: Task<In, Out>,
    matrix: NoInfer<{ readonly [Name in keyof In]: readonly In[Name][] }>,
    options: EachOptions = {},
  ): Output<Out[]> {
    return this.#add(name, options, task.output, (needs) => ({
      ...this.#specOf(task, new Output(), needs),
      each: { matrix },
    }));
  }

  /** Runs the task on each output of a fan-out as soon as that exists. It waits for no other item. */
  thenEach<In, Out>(
    name: string,
    task: Task<In, Out>,
    earlier: Output<readonly NoInfer<In>[]>,
    options: EntryOptions = {},
  ): Output<Out[]> {
    const each = { with: this.#nameOf(earlier) };
    if (options.needs?.some((need) => this.#nameOf(need) === each.with)) {
      throw new LeaseholdError(
        "invalid",
        `"${name}" follows each item of "${each.with}", so it cannot also wait for all`,
      );
    }
    return this.#add(name, options, task.output, () => ({ ...this.#specOf(task, earlier, new Set()), each }));
  }

  /** Lets a task fail without failing the job. Its output is then `null`, and `ctx.task.states` says why. */
  mayFail<Out>(output: Output<Out>): Output<Out | null> {
    if (output.entry?.fansOut) throw new LeaseholdError("invalid", "that task fans out: use `itemsMayFail`");
    this.#allow(this.#nameOf(output), true);
    return output;
  }

  /** The same for the items of a fan-out, anywhere in its chain. */
  itemsMayFail<Out>(output: Output<Out[]>, allowance: Allowance = true): Output<(Out | null)[]> {
    this.#allow(this.#nameOf(output), allowance);
    return output;
  }

  #allow(name: string, allowance: Allowance): void {
    const entry = this.#entries.get(name);
    if (entry?.each && "with" in entry.each && typeof entry.each.with === "string") {
      this.#allow(entry.each.with, allowance);
    } else if (entry) {
      entry.may_fail = allowance;
    }
  }

  /** Adds a command, an approval, or a kind that another program handles. */
  add<Out = unknown>(name: string, task: TaskSpec, options: EntryOptions = {}): Output<Out> {
    return this.#add(name, options, undefined, () => task);
  }

  /** Runs when all others have succeeded. Its input may have the outputs that no other task needs. */
  commit<In>(task: Task<In, unknown>, input: NoInfer<Source<In>>): void {
    this.#fields.commit = this.#specOf(task, input, new Set());
  }

  /** Runs when the job has failed or was cancelled. It finds what there is in `ctx.task.needs`. */
  cleanup<In>(task: Task<In, unknown>, input: NoInfer<In>): void {
    this.#fields.cleanup = this.#specOf(task, input, new Set());
  }

  /** The job as the client or a schedule takes it. */
  spec(): JobSpec {
    return { ...this.#fields, tasks: Object.fromEntries(this.#entries) };
  }

  async submit(options?: SubmitOptions): Promise<JobRun> {
    const { defaults } = this.#fields;
    for (const { kind, queue = defaults?.queue, secrets = defaults?.secrets } of this.#entries.values()) {
      if (kind !== undefined) checkServedLocally(this.#app, kind, { queue, secrets });
    }
    const { client } = this.#app;
    return new JobRun(client, await client.jobs.submit(this.spec(), options));
  }

  #add<T>(
    name: string,
    { needs: waitsFor = [], when, parallel }: EachOptions,
    schema: Schema | undefined,
    build: (needs: Set<string>) => JobEntry,
  ): Output<T> {
    if (this.#entries.has(name)) throw new LeaseholdError("invalid", `the job already has a task "${name}"`);
    const needs = new Set(waitsFor.map((output) => this.#nameOf(output)));
    const entry = { ...build(needs) };
    if (needs.size > 0) entry.needs = [...needs];
    if (when) entry.when = when;
    if (parallel !== undefined) entry.parallel = parallel;
    this.#entries.set(name, entry);
    return new Output({ job: this, name, fansOut: entry.each !== undefined, schema });
  }

  #specOf<In>(task: Task<In, unknown>, input: unknown, needs: Set<string>): TaskSpec {
    const looksWired = typeof input === "object" && input !== null && "$from" in input;
    const wired = looksWired || hasOutput(input) ? { $from: this.#wire(input, needs) } : input;
    return (task as unknown as AnyTask).spec(wired);
  }

  #wire(source: unknown, needs: Set<string>): Wire {
    if (!hasOutput(source)) return { value: source ?? null };
    if (Array.isArray(source)) return { all: source.map((part) => this.#wire(part, needs)) };
    if (!source.entry) return "item";
    const need = this.#nameOf(source);
    needs.add(need);
    return { need };
  }

  #nameOf({ entry }: Output<unknown>): string {
    if (entry?.job !== this) throw new LeaseholdError("invalid", "that output is not of a task of this job");
    return entry.name;
  }
}

function hasOutput(source: unknown): source is Output<unknown> | unknown[] {
  return source instanceof Output || (Array.isArray(source) && source.some(hasOutput));
}

/** A job that has been submitted. `client.jobs` has the other calls. */
export class JobRun {
  readonly id: string;
  /** Whether `submit` found a job with its `key`, and gave that one. */
  readonly duplicate: boolean;
  readonly #client: Client;

  /** @internal */
  constructor(client: Client, { id, duplicate = false }: JobInfo) {
    this.id = id;
    this.duplicate = duplicate;
    this.#client = client;
  }

  /** Writes what its tasks have kept into a folder for each, named after the task. */
  getFiles(folder?: string, options?: CallOptions): Promise<void> {
    return this.#client.jobs.getFiles(this.id, folder, options);
  }

  /**
   * Waits for the job, and gives one of its outputs. It rejects with a `FailedError` unless the job succeeds. A
   * task that was left out or allowed to fail gives `null`.
   */
  async result<T>(output: Output<T>, { signal }: CallOptions = {}): Promise<T> {
    const { entry } = output;
    if (!entry) throw new LeaseholdError("invalid", "an item has no result: ask for that of its `each`");
    const job = await this.wait({ signal });
    if (job.state !== "succeeded") throw new FailedError(job);
    const ids: (string | null)[] = [];
    for await (const { id, name, state } of this.#client.tasks.list({ job: this.id, signal })) {
      const [, stem, index = 0] = entry.fansOut ? (/^(.*)\[(\d+)\]$/s.exec(name ?? "") ?? []) : ["", name];
      if (stem === entry.name) ids[Number(index)] = state === "succeeded" ? id : null;
    }
    if (!entry.fansOut && ids.length === 0) {
      throw new LeaseholdError("not_found", `${this.id} has no task "${entry.name}"`);
    }
    const outputs: unknown[] = [];
    for (let at = 0; at < ids.length; at += OUTPUTS_AT_ONCE) {
      const resultOf = (id: string | null): unknown =>
        id && new Run(this.#client, id, entry.schema).result({ signal });
      outputs.push(...(await Promise.all(ids.slice(at, at + OUTPUTS_AT_ONCE).map(resultOf))));
    }
    return (entry.fansOut ? outputs : outputs[0]) as T;
  }

  /** Gives the job once it is final, however it has ended. */
  wait(options?: CallOptions): Promise<JobInfo> {
    return this.#client.jobs.wait(this.id, options);
  }

  /** Answers the job's approval that has this topic. */
  send(topic: string, value?: unknown, options?: SubmitOptions): Promise<Sent> {
    return this.#client.jobs.send(this.id, topic, value, options);
  }

  cancel(options?: CallOptions): Promise<JobInfo> {
    return this.#client.jobs.cancel(this.id, options);
  }
}
