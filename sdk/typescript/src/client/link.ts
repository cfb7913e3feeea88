/** The servers that a client's calls share, and the rule by which calls retry and fail over. */

import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { pause, unlessAborted } from "../abort.js";
import { LeaseholdError, messageOf } from "../errors.js";
import { holdWhileImporting } from "../host/scope.js";
import { decode, encode } from "../json.js";
import type { Failure } from "../model.js";
import { traced } from "../tracing.js";
import {
  type ClientOptions,
  DEFAULT_SERVER,
  NO_SERVER,
  readSetting,
  type Settings,
  settingsOf,
} from "./settings.js";
import { Endpoint, type Exchange, readText, Silence } from "./transport.js";

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;
const WARN_AFTER_MS = 2000;
const SILENCE_MS = 10_000;
const RETRY_FOR_MS = 60_000;
/** A wait for work outlasts the outages that the work itself outlasts. */
const PATIENCE_MS = 24 * 3_600_000;
/** Well within the hour for which a server remembers an Idempotency-Key. */
const LONGEST_WRITE_MS = 30 * 60_000;
export const LONG_POLL_MS = 20_000;

export interface CallOptions {
  /** Gives up the call, which then rejects with the signal's reason. The work itself goes on. */
  signal?: AbortSignal | undefined;
}

export interface SubmitOptions extends CallOptions {
  /** Makes a repeat by your own code harmless too, for an hour. The client's own repeats always are. */
  idempotencyKey?: string | undefined;
}

/** A parameter that has a list is repeated. */
export type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface Request<T> extends SubmitOptions {
  query?: Query;
  body?: unknown;
  traceparent?: string | undefined;
  /** How long the server may keep the call open. A call that has this is waiting for work. */
  holdMs?: number | undefined;
  /** How long the server may be busy with a call that is not waiting for work. */
  slowMs?: number | undefined;
  /** Whether it is waiting for work though it is answered at once, and so needs no socket of its own. */
  isPatient?: boolean | undefined;
  /** Reads a successful answer, if that is not JSON. */
  read?: (response: IncomingMessage) => T | Promise<T>;
  /** Is asked before a repeat. It gives the answer if it finds that an earlier try has had its effect. */
  recover?: () => Promise<T | undefined>;
}

/** Gives a store to use in place of a server that is not named or is `none`, if there is to be one. */
export type Fallback = (server: string | undefined) => Promise<{ server: string; token: string } | undefined>;

interface Servers {
  settings: Settings;
  endpoints: Endpoint[];
  current: number;
  isFallback: boolean;
}

/** Writes a path in which each value stays one segment. */
export function route(parts: TemplateStringsArray, ...values: string[]): string {
  if (values.some((value) => typeof value !== "string" || value === "")) {
    throw new LeaseholdError("invalid", "an id or a name must be a string that is not empty");
  }
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Has the server carry a request out once, however often it is sent. */
export function once({ signal, idempotencyKey = randomUUID() }: SubmitOptions = {}): SubmitOptions {
  return { signal, idempotencyKey };
}

export class Link {
  readonly #options: ClientOptions;
  readonly #fallback: Fallback | undefined;
  #finding: Promise<Servers> | undefined;
  #hasWarned = false;

  constructor(options: ClientOptions, fallback?: Fallback) {
    this.#options = options;
    this.#fallback = fallback;
  }

  /** Posts new work, once, in the caller's trace. */
  submit<T>(path: string, options: SubmitOptions | undefined, body: unknown, query: Query = {}): Promise<T> {
    return traced((traceparent) =>
      this.call<T>("POST", path, { ...once(options), query, body, traceparent }),
    );
  }

  /** Makes tries until one gets an answer. */
  async call<T>(method: string, path: string, request: Request<T> = {}): Promise<T> {
    const held = holdWhileImporting(request.idempotencyKey !== undefined);
    if (held) return held;
    const { signal, read = readJson<T> } = request;
    const exchange = exchangeOf(method, path, request);
    let failingSince: number | undefined;
    let [mayHaveArrived, pauseMs, causes] = [false, FIRST_PAUSE_MS, [] as string[]];
    for (;;) {
      signal?.throwIfAborted();
      const finding = this.#find();
      const servers = await unlessAborted(finding, signal);
      const { settings, endpoints, current } = servers;
      const [endpoint, token] = [endpoints[current] as Endpoint, settings.token];
      const recovered = mayHaveArrived ? await request.recover?.() : undefined;
      if (recovered !== undefined) return recovered;
      if (token) exchange.headers.authorization = `Bearer ${token}`;
      try {
        signal?.throwIfAborted();
        const response = await endpoint.open(exchange, () => {
          mayHaveArrived = true;
        });
        if (response.statusCode !== 200) throw refusalOf(response, await readText(response));
        this.#hasWarned = false;
        return await read(response);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof LeaseholdError && error.code !== "unavailable") {
          if (error.code !== "unauthenticated" || !settings.tokenFile) throw error;
          settings.token = readSetting(settings.tokenFile);
          if (settings.token === token) throw error;
          continue;
        }
        // The link may be slow and not dead, with a large body still in the system's buffers.
        if (error instanceof Silence && exchange.body) exchange.silenceMs *= 2;
        causes.push(`${endpoint.url.origin}: ${messageOf(error)}`);
      }
      // Many calls that fail on one server leave it once.
      if (servers.current === current) servers.current = (current + 1) % endpoints.length;
      if (servers.isFallback && this.#finding === finding) this.#finding = undefined;
      if (causes.length < endpoints.length) continue;

      failingSince ??= performance.now();
      const waited = performance.now() - failingSince;
      const isPatient = exchange.isLasting || request.isPatient;
      const patience = settings.retryForMs ?? (isPatient ? PATIENCE_MS : RETRY_FOR_MS);
      const left = Math.min(patience, method === "GET" ? Infinity : LONGEST_WRITE_MS) - waited;
      const problem = `no server is answering (${causes.join("; ")})`;
      if (left <= 0) {
        const doubt = method !== "GET" && mayHaveArrived ? "; the request may have been carried out" : "";
        throw new LeaseholdError("unreachable", problem + doubt);
      }
      if (waited > WARN_AFTER_MS && !this.#hasWarned) {
        this.#hasWarned = true;
        process.emitWarning(`${problem}; still trying`, "LeaseholdWarning");
      }
      await pause(Math.min(left, pauseMs * (0.5 + Math.random() / 2)), signal);
      [pauseMs, causes] = [Math.min(pauseMs * 2, LONGEST_PAUSE_MS), []];
    }
  }

  /** Goes through a list, and asks for each page when it is needed. */
  async *list<T>(path: string, { signal, query }: Request<never> = {}): AsyncGenerator<T, void> {
    let cursor: string | undefined;
    do {
      const page = await this.call<Page<T>>("GET", path, { signal, query: { ...query, cursor } });
      yield* page.items;
      cursor = page.next ?? undefined;
    } while (cursor !== undefined);
  }

  /** Settings are read at the first call, so that a program may load its variables after its imports. */
  /** How the servers are reached, once they have been found. */
  async settings(): Promise<Settings> {
    return (await this.#find()).settings;
  }

  #find(): Promise<Servers> {
    this.#finding ??= findServers(this.#options, this.#fallback).catch((error: unknown) => {
      this.#finding = undefined;
      throw error;
    });
    return this.#finding;
  }
}

export interface Page<T> {
  items: T[];
  next: string | null;
}

async function findServers(options: ClientOptions, fallback: Fallback | undefined): Promise<Servers> {
  let settings = settingsOf(options);
  const isNamed = settings.server !== undefined && settings.server !== NO_SERVER;
  const local = isNamed ? undefined : await fallback?.(settings.server);
  if (local) settings = { ...local, retryForMs: settings.retryForMs };
  const { server = DEFAULT_SERVER, token = "" } = settings;
  if (server === NO_SERVER) {
    const remedy = "name one in LEASEHOLD_SERVER, or use the client of an App, which brings a local store";
    throw new LeaseholdError("unreachable", `the settings rule out a server: ${remedy}`);
  }
  if (/[^ -~]/.test(token)) throw new LeaseholdError("invalid", "the token must be one line of ASCII");
  const endpoints = server.split(",").map((url) => new Endpoint(url, settings));
  return { settings, endpoints, current: 0, isFallback: local !== undefined };
}

function exchangeOf(method: string, path: string, request: Request<unknown>): Exchange {
  const { query = {}, idempotencyKey, holdMs, slowMs = 0, signal } = request;
  const search = Object.entries(query)
    .filter(([, value]) => value !== undefined)
    .flatMap(([name, value]) => valuesOf(value).map((one) => `${name}=${encodeURIComponent(String(one))}`))
    .join("&");
  const body = request.body === undefined ? undefined : Buffer.from(encode(request.body, "the request"));
  const headers: Record<string, string> = method === "GET" ? {} : { "content-type": "application/json" };
  if (idempotencyKey !== undefined) {
    if (!/^[ -~]+$/.test(idempotencyKey)) {
      throw new LeaseholdError("invalid", "an idempotencyKey must be one line of ASCII");
    }
    headers["idempotency-key"] = idempotencyKey;
  }
  if (request.traceparent) headers.traceparent = request.traceparent;
  const [isLasting, silenceMs] = [holdMs !== undefined, SILENCE_MS + (holdMs ?? slowMs)];
  return { method, path: search ? `${path}?${search}` : path, headers, body, isLasting, silenceMs, signal };
}

/** An empty list goes as an empty value, which a route can refuse. Left out, it would widen a filter. */
function valuesOf(value: Query[string]): unknown[] {
  return Array.isArray(value) && value.length > 0 ? value : [value];
}

async function readJson<T>(response: IncomingMessage): Promise<T> {
  const text = await readText(response);
  try {
    return decode(text) as T;
  } catch {
    throw strangeAnswer(response, text);
  }
}

function refusalOf(response: IncomingMessage, text: string): LeaseholdError {
  try {
    const { code, message } = (JSON.parse(text) as { error: Failure }).error;
    if (typeof code === "string") return new LeaseholdError(code, message);
  } catch {
    // It comes from something in front of the server, and only its status says anything.
  }
  const status = response.statusCode ?? 0;
  const isPassing = status === 408 || (status >= 502 && status <= 504);
  return isPassing ? new LeaseholdError("unavailable", `status ${status}`) : strangeAnswer(response, text);
}

function strangeAnswer({ statusCode }: IncomingMessage, text: string): LeaseholdError {
  const answer = `status ${statusCode}, ${JSON.stringify(text.slice(0, 200))}`;
  return new LeaseholdError("protocol", `the answer is not Leasehold's (${answer}): check the server's URL`);
}
