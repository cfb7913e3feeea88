/** The feed of events, and the hooks that it is posted to. */

import type { EventType, FeedEvent, HookInfo, HookOptions } from "../model.js";
import { remove } from "./fleet.js";
import { readEvents } from "./lifecycle.js";
import { type CallOptions, type Link, type Page, route } from "./link.js";
import type { TenantOptions } from "./schedules.js";

export interface FeedOptions extends TenantOptions {
  /** The `cursor` of the last event that you have, or `"now"`: when the loop begins. By default, from the oldest. */
  after?: number | "now" | undefined;
  /** Types, or families such as `"job.*"`. */
  type?: EventType | readonly EventType[] | undefined;
  /** Waits for more, until the loop is left or its `signal` is aborted. */
  follow?: boolean | undefined;
}

/** A server waits for this long for a hook's receiver. */
const RECEIVER_MS = 15_000;

export async function* readFeed(
  link: Link,
  { signal, after, type, tenant, follow }: FeedOptions,
): AsyncGenerator<FeedEvent, void> {
  const query = { after: after?.toString(), type: type?.toString(), tenant };
  if (after === "now") {
    // Were a wait repeated after a takeover, its `now` would pass over what has happened in between.
    const request = { signal, query: { ...query, wait: "0s" }, isPatient: follow };
    query.after = (await link.call<Page<FeedEvent>>("GET", "/v1/events", request)).next ?? after;
  }
  yield* readEvents<FeedEvent>(link, "/v1/events", { signal, query }, follow);
}

/** These need an admin's token that has no tenant. */
export class Hooks {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  list({ signal }: CallOptions = {}): AsyncIterable<HookInfo> {
    return this.#link.list("/v1/hooks", { signal });
  }

  /** Only this answer has the secret. If an outage swallows it, the code is `conflict`: remove the hook first. */
  async add(
    name: string,
    url: string,
    { signal, on, ...rest }: HookOptions & CallOptions = {},
  ): Promise<HookInfo & { secret: string }> {
    const body = { ...rest, name, url, on: typeof on === "string" ? [on] : on };
    return this.#link.call("POST", "/v1/hooks", { signal, body });
  }

  /** Has the server post a test, and rejects with the cause unless that is accepted. */
  async test(name: string, { signal }: CallOptions = {}): Promise<void> {
    await this.#link.call("POST", route`/v1/hooks/${name}/test`, { signal, slowMs: RECEIVER_MS });
  }

  /** What it has yet to deliver is dropped. */
  async remove(name: string, { signal }: CallOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/hooks/${name}`, { signal });
  }
}
