import type { App } from "./app.js";
import type { CallOptions, SubmitOptions } from "./client/link.js";
import type { Context } from "./context.js";
import { LeaseholdError } from "./errors.js";
import { checkServedLocally } from "./local.js";
import type { TaskOptions, TaskSpec } from "./model.js";
import { type OutboxOptions, submitIn, type Transaction } from "./outbox.js";
import { Run } from "./run.js";
import type { Schema } from "./schema.js";

/** What a host runs for a kind. */
export interface Handler {
  run(context: Context, input: unknown): unknown;
  input?: Schema | undefined;
  output?: Schema | undefined;
}

/** An input may be left out if the handler can do without. */
export type InputArguments<Input, Rest extends unknown[] = []> = undefined extends Input
  ? [input?: Input, ...rest: Rest]
  : [input: Input, ...rest: Rest];

/** A handler with its options, as `app.task` gives it. */
export class Task<Input, Output> {
  readonly kind: string;
  /** @internal */
  readonly app: App;
  readonly #options: TaskOptions;
  /** Only the compiler has this. */
  declare readonly "~types"?: (input: Input) => Output;

  /** @internal */
  constructor(app: App, kind: string, options: TaskOptions) {
    this.app = app;
    this.kind = kind;
    this.#options = options;
  }

  /** @internal */
  get output(): Schema | undefined {
    return this.app.handlers.get(this.kind)?.output;
  }

  /** The same task with further options, each of which replaces the one of its name. */
  options(options: TaskOptions): Task<Input, Output> {
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
    return new Task(this.app, this.kind, { ...this.#options, ...Object.fromEntries(given) });
  }

  /** The task as the client, a schedule or a job file takes it. */
  spec(...[input]: InputArguments<Input>): TaskSpec {
    return this.#spec(input);
  }

  /** Resolves once the task is stored. */
  async submit(...[input, options]: InputArguments<Input, [options?: SubmitOptions]>): Promise<Run<Output>> {
    checkServedLocally(this.app, this.kind, this.#options);
    const { client } = this.app;
    const { id, duplicate } = await client.tasks.submit(this.#spec(input), options);
    return new Run(client, id, this.output, duplicate);
  }

  /** Submits a task for each of up to 10,000 inputs, all or none. */
  async submitBatch(inputs: Iterable<Input>, options?: SubmitOptions): Promise<Run<Output>[]> {
    checkServedLocally(this.app, this.kind, this.#options);
    const [{ client }, { output }] = [this.app, this];
    const specs = Array.from(inputs, (input) => this.#spec(input));
    return (await client.tasks.submitBatch(specs, options)).map((id) => new Run(client, id, output));
  }

  /** Submits through the outbox, if and when your PostgreSQL transaction commits. Gives the task's key. */
  submitIn(
    transaction: Transaction,
    ...[input, options]: InputArguments<Input, [options?: OutboxOptions]>
  ): Promise<string> {
    return submitIn(transaction, this.#spec(input), options);
  }

  /** The run of this task that has the id, such as one that another process has submitted. */
  attach(id: string): Run<Output> {
    return new Run(this.app.client, id, this.output);
  }

  /**
   * The run that has the key, such as one that `submitIn` has given. It waits until there is one, which is
   * for ever after a rollback or for a row that the relay has set aside, so give it a `signal`.
   */
  async attachByKey(key: string, { signal }: CallOptions = {}): Promise<Run<Output>> {
    const { id, kind } = await this.app.client.tasks.find(key, {
      signal,
      tenant: this.#options.tenant,
      wait: true,
    });
    if (kind !== this.kind) {
      throw new LeaseholdError(
        "conflict",
        `the key "${key}" is that of ${id}, which is not of the kind "${this.kind}"`,
      );
    }
    return this.attach(id);
  }

  /** @internal This is how a task stands as an `on_failure`, whose input the server gives. */
  toJSON(): TaskSpec {
    return this.#spec(undefined);
  }

  #spec(input: unknown): TaskSpec {
    return { ...this.#options, kind: this.kind, input };
  }
}
