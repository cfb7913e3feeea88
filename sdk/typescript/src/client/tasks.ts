import { pause } from "../abort.js";
import { LeaseholdError } from "../errors.js";
import type {
  Acted,
  AttemptInfo,
  FileEntry,
  LogChunk,
  Message,
  Saved,
  Sent,
  TaskEvent,
  TaskInfo,
  TaskSpec,
  TaskState,
  Why,
} from "../model.js";
import { getFiles, Sender } from "./files.js";
import { type ActOptions, act, DELETION_MS, type Filter, queryOf } from "./filters.js";
import { remove } from "./fleet.js";
import { PAGE, readEvents, retry, wait } from "./lifecycle.js";
import { type CallOptions, type Link, once, type Page, route, type SubmitOptions } from "./link.js";
import { type LogOptions, readLog } from "./logs.js";

export interface TaskFilter extends Filter<TaskState> {
  queue?: string | undefined;
  job?: string | undefined;
  parent?: string | undefined;
  kind?: string | undefined;
  /** The name of a worker on which they have had an attempt. */
  worker?: string | undefined;
}

export interface FindOptions extends CallOptions {
  /** By default the token's, or else `default`. */
  tenant?: string | undefined;
  /** Waits until there is such a task, as for one that is still in the outbox. */
  wait?: boolean | undefined;
}

export interface RetryOptions extends CallOptions {
  /** Names to drop from what the task has saved. */
  forget?: readonly string[] | undefined;
  /** Drops all that it has saved. */
  fresh?: boolean | undefined;
}

export interface EventOptions extends CallOptions {
  /** The `cursor` of the last event that you have. */
  after?: number | undefined;
  /** Goes on until the task is final. */
  follow?: boolean | undefined;
}

/** The server has no long poll for a key, so the pause between looks doubles from the first to the second. */
const FIRST_LOOK_MS = 25;
const SLOWEST_LOOK_MS = 800;

export class Tasks {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  async submit(task: TaskSpec, options?: SubmitOptions): Promise<TaskInfo> {
    const body = task?.files === undefined ? task : await new Sender(this.#link, options).task(task);
    return this.#link.submit("/v1/tasks", options, body);
  }

  /** Submits up to 10,000 tasks, all or none, and gives their ids. */
  async submitBatch(tasks: readonly TaskSpec[], options?: SubmitOptions): Promise<string[]> {
    if (tasks.length === 0) return [];
    const [sender, sent] = [new Sender(this.#link, options), [] as TaskSpec[]];
    for (const task of tasks) sent.push(task?.files === undefined ? task : await sender.task(task));
    return (await this.#link.submit<{ ids: string[] }>("/v1/tasks/batch", options, { tasks: sent })).ids;
  }

  /** Newest first, and without their inputs and outputs. */
  list({ signal, ...filter }: TaskFilter = {}): AsyncIterable<TaskInfo> {
    return this.#link.list("/v1/tasks", { signal, query: { ...queryOf(filter), limit: PAGE } });
  }

  async get(id: string, { signal }: CallOptions = {}): Promise<TaskInfo> {
    return this.#link.call("GET", route`/v1/tasks/${id}`, { signal });
  }

  /** The files that it has kept. */
  keptFiles(id: string, { signal }: CallOptions = {}): AsyncIterable<FileEntry> {
    return this.#link.list(route`/v1/tasks/${id}/files`, { signal, query: { limit: PAGE } });
  }

  /** Writes those into a folder, in place of the files that have their names. */
  getFiles(id: string, folder = ".", options?: CallOptions): Promise<void> {
    return getFiles(this.#link, id, folder, options);
  }

  /** Gives the task that has the key, or `undefined`. */
  find(key: string, options: FindOptions & { wait: true }): Promise<TaskInfo>;
  find(key: string, options?: FindOptions): Promise<TaskInfo | undefined>;
  async find(key: string, { signal, tenant, wait }: FindOptions = {}): Promise<TaskInfo | undefined> {
    // With no key, the list would give some other task.
    if (!key) throw new LeaseholdError("invalid", "the key to look for is missing or empty");
    const request = { signal, query: { key, tenant }, isPatient: wait };
    for (let pauseMs = FIRST_LOOK_MS; ; pauseMs = Math.min(2 * pauseMs, SLOWEST_LOOK_MS)) {
      const [found] = (await this.#link.call<Page<TaskInfo>>("GET", "/v1/tasks", request)).items;
      if (found) return this.get(found.id, { signal });
      if (!wait) return undefined;
      await pause(pauseMs, signal);
    }
  }

  /** Gives the task once it is final, however it has ended. */
  async wait(id: string, { signal }: CallOptions = {}): Promise<TaskInfo> {
    return wait(this.#link, route`/v1/tasks/${id}`, signal);
  }

  async why(id: string, { signal }: CallOptions = {}): Promise<Why> {
    return this.#link.call("GET", route`/v1/tasks/${id}/why`, { signal });
  }

  async cancel(id: string, { signal }: CallOptions = {}): Promise<TaskInfo> {
    return this.#link.call("POST", route`/v1/tasks/${id}/cancel`, { signal });
  }

  async retry(id: string, { signal, ...body }: RetryOptions = {}): Promise<TaskInfo> {
    return retry<TaskInfo>(this.#link, route`/v1/tasks/${id}`, { signal, body });
  }

  /** Erases a task that is final and in no job, with its logs and all that it has saved. */
  async delete(id: string, { signal }: CallOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/tasks/${id}`, { signal, slowMs: DELETION_MS });
  }

  /** Cancels the unfinished tasks that the filter finds. */
  cancelAll(filter: TaskFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/tasks/cancel", filter);
  }

  /** Retries the failed and cancelled ones. If an answer is lost, one that has failed again may be retried twice. */
  retryAll(filter: TaskFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/tasks/retry", filter);
  }

  /** Erases the final ones, but for those of a job or of an unfinished parent. */
  deleteAll(filter: TaskFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/tasks/delete", filter);
  }

  /** Newest first. */
  attempts(id: string, { signal }: CallOptions = {}): AsyncIterable<AttemptInfo> {
    return this.#link.list(route`/v1/tasks/${id}/attempts`, { signal });
  }

  /** What the task has saved, without the values. */
  saved(id: string, options: CallOptions & { newestFirst?: boolean } = {}): AsyncIterable<Saved> {
    const query = { newest_first: options.newestFirst };
    return this.#link.list(route`/v1/tasks/${id}/saved`, { signal: options.signal, query });
  }

  /** What it has saved under one name, with the value. */
  async load(id: string, name: string, { signal }: CallOptions = {}): Promise<Saved> {
    return this.#link.call("GET", route`/v1/tasks/${id}/saved/${name}`, { signal });
  }

  async send(id: string, topic: string, value?: unknown, options?: SubmitOptions): Promise<Sent> {
    const body = { topic, value };
    return this.#link.call("POST", route`/v1/tasks/${id}/messages`, { ...once(options), body });
  }

  /** Sends to the task or the job that has this key. */
  async sendByKey(
    key: string,
    topic: string,
    value?: unknown,
    options?: SubmitOptions & { tenant?: string | undefined },
  ): Promise<Sent> {
    const body = { key, tenant: options?.tenant, topic, value };
    return this.#link.call("POST", "/v1/messages", { ...once(options), body });
  }

  /** The messages that it has not taken. */
  messages(id: string, { signal }: CallOptions = {}): AsyncIterable<Message> {
    return this.#link.list(route`/v1/tasks/${id}/messages`, { signal });
  }

  /** After a restart or a takeover it goes on from the byte that it had reached. */
  logs(id: string, options: LogOptions = {}): AsyncIterable<LogChunk> {
    return readLog(this.#link, route`/v1/tasks/${id}`, options);
  }

  async *events(id: string, { signal, after = 0, follow }: EventOptions = {}): AsyncIterable<TaskEvent> {
    const path = route`/v1/tasks/${id}/events`;
    yield* readEvents<TaskEvent>(this.#link, path, { signal, query: { after } }, follow);
  }
}
