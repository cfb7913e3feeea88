import type { Acted, JobInfo, JobSpec, JobState, JobStep, Sent, Why } from "../model.js";
import { getFiles, Sender } from "./files.js";
import { type ActOptions, act, DELETION_MS, type Filter, queryOf } from "./filters.js";
import { remove } from "./fleet.js";
import { retry, wait } from "./lifecycle.js";
import { type CallOptions, type Link, once, route, type SubmitOptions } from "./link.js";

export interface JobFilter extends Filter<JobState> {}

export interface JobRetryOptions extends CallOptions {
  /** An edited copy of the job, to go on with. */
  job?: JobSpec | undefined;
  /** Drops what the tasks that run again have saved. */
  fresh?: boolean | undefined;
}

export interface RunOptions extends SubmitOptions {
  /** Other values for some of the job's parameters. */
  params?: Record<string, string> | undefined;
}

export class Jobs {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  async submit(job: JobSpec, options?: SubmitOptions): Promise<JobInfo> {
    const body = await new Sender(this.#link, options).job(job);
    return this.#link.submit("/v1/jobs", options, body);
  }

  /** Submits a new job like this one. */
  async again(id: string, options?: RunOptions): Promise<JobInfo> {
    return this.#link.submit(route`/v1/jobs/${id}/again`, options, { params: options?.params });
  }

  /** Newest first. */
  list({ signal, ...filter }: JobFilter = {}): AsyncIterable<JobInfo> {
    return this.#link.list("/v1/jobs", { signal, query: queryOf(filter) });
  }

  async get(id: string, { signal }: CallOptions = {}): Promise<JobInfo> {
    return this.#link.call("GET", route`/v1/jobs/${id}`, { signal });
  }

  /** Gives the job once it is final, however it has ended. */
  async wait(id: string, { signal }: CallOptions = {}): Promise<JobInfo> {
    return wait(this.#link, route`/v1/jobs/${id}`, signal);
  }

  /** The job's entries, with their states and counts. */
  steps(id: string, { signal }: CallOptions = {}): AsyncIterable<JobStep> {
    return this.#link.list(route`/v1/jobs/${id}/steps`, { signal });
  }

  /** Writes what its tasks have kept into a folder for each, named after the task. */
  getFiles(id: string, folder = ".", options?: CallOptions): Promise<void> {
    return getFiles(this.#link, id, folder, options);
  }

  async why(id: string, { signal }: CallOptions = {}): Promise<Why> {
    return this.#link.call("GET", route`/v1/jobs/${id}/why`, { signal });
  }

  async cancel(id: string, { signal }: CallOptions = {}): Promise<JobInfo> {
    return this.#link.call("POST", route`/v1/jobs/${id}/cancel`, { signal });
  }

  async retry(id: string, { signal, job, fresh }: JobRetryOptions = {}): Promise<JobInfo> {
    const body = job && (await new Sender(this.#link, { signal }).job(job));
    return retry<JobInfo>(this.#link, route`/v1/jobs/${id}`, { signal, body, query: { fresh } });
  }

  /** Erases a job that is final, with its tasks. */
  async delete(id: string, { signal }: CallOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/jobs/${id}`, { signal, slowMs: DELETION_MS });
  }

  /** Cancels the running jobs that the filter finds. */
  cancelAll(filter: JobFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/jobs/cancel", filter);
  }

  /** Retries the failed and cancelled ones. If an answer is lost, one that has failed again may be retried twice. */
  retryAll(filter: JobFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/jobs/retry", filter);
  }

  /** Erases the final ones, with their tasks. */
  deleteAll(filter: JobFilter & ActOptions): Promise<Acted> {
    return act(this.#link, "/v1/jobs/delete", filter);
  }

  /** Answers the job's approval that has this topic. */
  async send(id: string, topic: string, value?: unknown, options?: SubmitOptions): Promise<Sent> {
    const body = { topic, value };
    return this.#link.call("POST", route`/v1/jobs/${id}/messages`, { ...once(options), body });
  }
}
