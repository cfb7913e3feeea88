import type { ScheduleEvent, ScheduleInfo, ScheduleSpec, SchedulesChanged } from "../model.js";
import { Sender } from "./files.js";
import { remove } from "./fleet.js";
import type { RunOptions } from "./jobs.js";
import { type CallOptions, type Link, once, route, type SubmitOptions } from "./link.js";

export interface TenantOptions extends CallOptions {
  tenant?: string | undefined;
}

export class Schedules {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** Adds a schedule or updates it. Setting one just as it is changes nothing. */
  async set(name: string, spec: ScheduleSpec, { signal, tenant }: TenantOptions = {}): Promise<ScheduleInfo> {
    const body = await new Sender(this.#link, { signal, tenant }).schedule(spec);
    return this.#link.call("PUT", route`/v1/schedules/${name}`, { signal, query: { tenant }, body });
  }

  /** Makes all the changes or none. */
  async change(
    changes: { set?: Record<string, ScheduleSpec>; remove?: readonly string[] },
    { signal, tenant }: TenantOptions = {},
  ): Promise<SchedulesChanged> {
    const [sender, set] = [new Sender(this.#link, { signal, tenant }), { ...changes.set }];
    for (const [name, spec] of Object.entries(set)) set[name] = await sender.schedule(spec);
    const body = { ...changes, set };
    return this.#link.call("POST", "/v1/schedules", { signal, query: { tenant }, body });
  }

  list({ signal, tenant }: TenantOptions = {}): AsyncIterable<ScheduleInfo> {
    return this.#link.list("/v1/schedules", { signal, query: { tenant } });
  }

  async get(name: string, { signal, tenant }: TenantOptions = {}): Promise<ScheduleInfo> {
    return this.#link.call("GET", route`/v1/schedules/${name}`, { signal, query: { tenant } });
  }

  async pause(name: string, { signal, tenant }: TenantOptions = {}): Promise<ScheduleInfo> {
    return this.#link.call("POST", route`/v1/schedules/${name}/pause`, { signal, query: { tenant } });
  }

  async resume(name: string, { signal, tenant }: TenantOptions = {}): Promise<ScheduleInfo> {
    return this.#link.call("POST", route`/v1/schedules/${name}/resume`, { signal, query: { tenant } });
  }

  /** Starts a run now. */
  async trigger(name: string, options?: TenantOptions & RunOptions): Promise<ScheduleEvent> {
    const [query, body] = [{ tenant: options?.tenant }, { params: options?.params }];
    return this.#link.submit(route`/v1/schedules/${name}/trigger`, options, body, query);
  }

  /** Has the server run past instants, each once. The schedule's `backfill` tells how far it has come. */
  async backfill(
    name: string,
    body: { from: Date | string; to: Date | string; parallel?: number | undefined },
    options?: TenantOptions & SubmitOptions,
  ): Promise<ScheduleInfo> {
    const query = { tenant: options?.tenant };
    return this.#link.call("POST", route`/v1/schedules/${name}/backfill`, { ...once(options), query, body });
  }

  /** Has the backfill start no more runs. Those that are going go on. */
  async stopBackfill(name: string, { signal, tenant }: TenantOptions = {}): Promise<ScheduleInfo> {
    return this.#link.call("DELETE", route`/v1/schedules/${name}/backfill`, { signal, query: { tenant } });
  }

  /** Its runs go on. */
  async remove(name: string, { signal, tenant }: TenantOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/schedules/${name}`, { signal, query: { tenant } });
  }
}
