import type { Counts, FeedEvent, ServerInfo, Tree, WorkerInfo } from "../model.js";
import { type FeedOptions, Hooks, readFeed } from "./feed.js";
import { type SendOptions, sendFiles } from "./files.js";
import { Limits, Queues, Tokens } from "./fleet.js";
import { Jobs } from "./jobs.js";
import { type CallOptions, Link, route } from "./link.js";
import { Schedules, type TenantOptions } from "./schedules.js";
import type { ClientOptions } from "./settings.js";
import { Tasks } from "./tasks.js";
import { readText } from "./transport.js";

/**
 * The HTTP API. Calls ride out a restart or a takeover, and nothing is submitted twice. A client needs no
 * closing: its idle connections keep no program alive.
 */
export class Client {
  readonly tasks: Tasks;
  readonly jobs: Jobs;
  readonly schedules: Schedules;
  readonly queues: Queues;
  readonly limits: Limits;
  readonly tokens: Tokens;
  readonly hooks: Hooks;
  readonly #link: Link;

  constructor(options?: ClientOptions);
  /** @internal */
  constructor(link: Link);
  constructor(options: ClientOptions | Link = {}) {
    const link = options instanceof Link ? options : new Link(options);
    this.#link = link;
    this.tasks = new Tasks(link);
    this.jobs = new Jobs(link);
    this.schedules = new Schedules(link);
    this.queues = new Queues(link);
    this.limits = new Limits(link);
    this.tokens = new Tokens(link);
    this.hooks = new Hooks(link);
  }

  /** Sends files from any folder, once for many submits. Give the result among a task's `files`. */
  sendFiles(paths: readonly string[], options?: SendOptions): Promise<Tree> {
    return sendFiles(this.#link, paths, options);
  }

  /** What has happened, in order. If events after the cursor are no longer kept, the code is `cursor_expired`. */
  events(options: FeedOptions = {}): AsyncIterable<FeedEvent> {
    return readFeed(this.#link, options);
  }

  /** `gone` adds those that have vanished in the last day, and those that are drained and absent. */
  workers({ signal, gone }: CallOptions & { gone?: boolean | undefined } = {}): AsyncIterable<WorkerInfo> {
    return this.#link.list("/v1/workers", { signal, query: { gone: gone || undefined } });
  }

  /** Gives the workers of this name no more tasks, even after a restart. It does not wait for them. */
  async drainWorker(name: string, { signal }: CallOptions = {}): Promise<WorkerInfo[]> {
    const path = route`/v1/workers/${name}/drain`;
    return (await this.#link.call<{ items: WorkerInfo[] }>("POST", path, { signal })).items;
  }

  /** Ends the drain or the rest of the workers of this name. */
  async resumeWorker(name: string, { signal }: CallOptions = {}): Promise<WorkerInfo[]> {
    const path = route`/v1/workers/${name}/resume`;
    return (await this.#link.call<{ items: WorkerInfo[] }>("POST", path, { signal })).items;
  }

  servers({ signal }: CallOptions = {}): AsyncIterable<ServerInfo> {
    return this.#link.list("/v1/servers", { signal });
  }

  /** The retained tasks in each state. */
  stats({ signal, tenant }: TenantOptions = {}): Promise<{ tasks: Counts }> {
    return this.#link.call("GET", "/v1/stats", { signal, query: { tenant } });
  }

  /** Resolves once a server's process is alive. */
  async health({ signal }: CallOptions = {}): Promise<void> {
    await this.#link.call("GET", "/healthz", { signal });
  }

  /** Resolves once a server can serve requests. */
  ready({ signal }: CallOptions = {}): Promise<ServerInfo> {
    return this.#link.call("GET", "/readyz", { signal });
  }

  /** One replica's metrics, in the text format of Prometheus. */
  metrics({ signal }: CallOptions = {}): Promise<string> {
    return this.#link.call("GET", "/metrics", { signal, read: readText });
  }

  openapi({ signal }: CallOptions = {}): Promise<Record<string, unknown>> {
    return this.#link.call("GET", "/openapi.json", { signal });
  }
}
