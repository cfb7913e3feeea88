import type { Client } from "./client/client.js";
import type { CallOptions, SubmitOptions } from "./client/link.js";
import type { LogOptions } from "./client/logs.js";
import type { EventOptions, RetryOptions } from "./client/tasks.js";
import { FailedError } from "./errors.js";
import type { FileEntry, LogChunk, Sent, TaskEvent, TaskInfo, Why } from "./model.js";
import { check, type Schema } from "./schema.js";

/** A task that has been submitted. */
export class Run<Output> {
  readonly id: string;
  /** Whether `submit` found a task with its `key`, and gave that one. */
  readonly duplicate: boolean;
  readonly #client: Client;
  readonly #schema: Schema | undefined;

  /** @internal */
  constructor(client: Client, id: string, schema: Schema | undefined, duplicate = false) {
    this.id = id;
    this.duplicate = duplicate;
    this.#client = client;
    this.#schema = schema;
  }

  /** Waits for the output. It rejects with a `FailedError` if the task ends in any other way. */
  async result(options?: CallOptions): Promise<Output> {
    const task = await this.wait(options);
    if (task.state !== "succeeded") throw new FailedError(task);
    const [output, what] = [task.output ?? null, `the output of ${this.id}`];
    return (this.#schema ? check(this.#schema, output, what, "bad_output") : output) as Output;
  }

  /** Gives the task once it is final, however it has ended. */
  wait(options?: CallOptions): Promise<TaskInfo> {
    return this.#client.tasks.wait(this.id, options);
  }

  /** The task as it is now. */
  get(options?: CallOptions): Promise<TaskInfo> {
    return this.#client.tasks.get(this.id, options);
  }

  why(options?: CallOptions): Promise<Why> {
    return this.#client.tasks.why(this.id, options);
  }

  send(topic: string, value?: unknown, options?: SubmitOptions): Promise<Sent> {
    return this.#client.tasks.send(this.id, topic, value, options);
  }

  cancel(options?: CallOptions): Promise<TaskInfo> {
    return this.#client.tasks.cancel(this.id, options);
  }

  retry(options?: RetryOptions): Promise<TaskInfo> {
    return this.#client.tasks.retry(this.id, options);
  }

  keptFiles(options?: CallOptions): AsyncIterable<FileEntry> {
    return this.#client.tasks.keptFiles(this.id, options);
  }

  /** Writes the files that it has kept into a folder. */
  getFiles(folder?: string, options?: CallOptions): Promise<void> {
    return this.#client.tasks.getFiles(this.id, folder, options);
  }

  logs(options?: LogOptions): AsyncIterable<LogChunk> {
    return this.#client.tasks.logs(this.id, options);
  }

  events(options?: EventOptions): AsyncIterable<TaskEvent> {
    return this.#client.tasks.events(this.id, options);
  }
}
