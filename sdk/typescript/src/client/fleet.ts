/** Queues, limits and tokens. */

import { hasCode } from "../errors.js";
import type { LimitInfo, QueueDemand, QueueInfo, Role, TokenInfo } from "../model.js";
import { type CallOptions, type Link, type Request, route } from "./link.js";
import type { TenantOptions } from "./schedules.js";

/** If a repeat finds nothing, then an earlier try has removed it and its answer was lost. */
export async function remove(link: Link, path: string, request: Request<unknown>): Promise<void> {
  let isRepeat = false;
  const recover = async (): Promise<undefined> => {
    isRepeat = true;
  };
  try {
    await link.call("DELETE", path, { ...request, recover });
  } catch (error) {
    if (!isRepeat || !hasCode(error, "not_found")) throw error;
  }
}

export class Queues {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  list({ signal, tenant }: TenantOptions = {}): AsyncIterable<QueueInfo> {
    return this.#link.list("/v1/queues", { signal, query: { tenant } });
  }

  /** How much work a queue has for its workers, which is what to scale them by. */
  async demand(name: string, { signal, tenant }: TenantOptions = {}): Promise<QueueDemand> {
    return this.#link.call("GET", route`/v1/queues/${name}/demand`, { signal, query: { tenant } });
  }

  async pause(name: string, { signal }: CallOptions = {}): Promise<QueueInfo> {
    return this.#link.call("POST", route`/v1/queues/${name}/pause`, { signal });
  }

  async resume(name: string, { signal }: CallOptions = {}): Promise<QueueInfo> {
    return this.#link.call("POST", route`/v1/queues/${name}/resume`, { signal });
  }
}

export class Limits {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  list({ signal }: CallOptions = {}): AsyncIterable<LimitInfo> {
    return this.#link.list("/v1/limits", { signal });
  }

  /** A `rate` is written like `"5/1s"`. */
  async set(
    name: string,
    body: { concurrency?: number | undefined; rate?: string | undefined },
    { signal }: CallOptions = {},
  ): Promise<LimitInfo> {
    return this.#link.call("PUT", route`/v1/limits/${name}`, { signal, body });
  }

  async remove(name: string, { signal }: CallOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/limits/${name}`, { signal });
  }
}

export class Tokens {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  list({ signal }: CallOptions = {}): AsyncIterable<TokenInfo> {
    return this.#link.list("/v1/tokens", { signal });
  }

  /** Only this answer has the secret. */
  async create(
    name: string,
    role: Role,
    { signal, tenant }: TenantOptions = {},
  ): Promise<TokenInfo & { token: string }> {
    return this.#link.call("POST", "/v1/tokens", { signal, body: { name, role, tenant } });
  }

  async revoke(name: string, { signal }: CallOptions = {}): Promise<void> {
    await remove(this.#link, route`/v1/tokens/${name}`, { signal });
  }
}
