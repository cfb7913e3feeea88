/** One try of a request. It uses `node:http`, as `fetch` can be given neither certificates nor a proxy. */

import http from "node:http";
import https from "node:https";
import { isIP } from "node:net";
import type { Duplex } from "node:stream";
import tls from "node:tls";
import { onAbort } from "../abort.js";
import { parseUrl, type Settings } from "./settings.js";

const CONNECT_MS = 5000;
const TUNNEL_MS = 15_000;
/** Calls that the server keeps open have sockets of their own, so that they cannot starve the others. */
const SOCKETS = { brief: 128, lasting: 512 };

export interface Exchange {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: Buffer | undefined;
  isLasting: boolean;
  /** How long nothing may move in either direction. */
  silenceMs: number;
  signal: AbortSignal | undefined;
}

export class Silence extends Error {}

const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");

export class Endpoint {
  readonly url: URL;
  readonly #agents: Record<keyof typeof SOCKETS, http.Agent>;

  constructor(server: string, settings: Settings) {
    this.url = parseUrl(server, "the server", ["http:", "https:"]);
    this.#agents = {
      brief: agentFor(this.url, settings, SOCKETS.brief),
      lasting: agentFor(this.url, settings, SOCKETS.lasting),
    };
  }

  /** Resolves when the head of the answer is in. `onSent` is called once the request may have arrived. */
  open(exchange: Exchange, onSent: () => void): Promise<http.IncomingMessage> {
    const { method, headers, body, isLasting, silenceMs, signal } = exchange;
    return new Promise((resolve, reject) => {
      let response: http.IncomingMessage | undefined;
      const request = (this.url.protocol === "https:" ? https : http).request({
        host: hostOf(this.url),
        port: this.url.port,
        path: this.url.pathname.replace(/\/$/, "") + exchange.path,
        method,
        headers,
        agent: isLasting ? this.#agents.lasting : this.#agents.brief,
      });
      if (signal) {
        // A request that is queued for a socket reports its end only when it gets one.
        const abort = (): void => {
          reject(signal.reason);
          request.destroy();
        };
        request.once("close", onAbort(signal, abort));
      }
      request.once("socket", (socket) => socket.connecting && socket.setTimeout(CONNECT_MS));
      request.setTimeout(silenceMs, () => (response ?? request).destroy(new Silence("no answer in time")));
      request.once("finish", onSent);
      request.on("error", reject);
      request.once("response", (answer) => {
        response = answer;
        resolve(answer);
      });
      request.end(body);
    });
  }
}

function agentFor(url: URL, { certificates, proxy }: Settings, maxSockets: number): http.Agent {
  const isSecure = url.protocol === "https:";
  const trust = certificates ? { ca: certificates } : {};
  const options = { keepAlive: true, maxSockets, ...trust };
  const agent = isSecure ? new https.Agent(options) : new http.Agent(options);
  if (!proxy) return agent;
  const [proxyUrl, host] = [parseUrl(proxy, "the proxy", ["http:"]), hostOf(url)];
  const target = `${url.hostname}:${url.port || (isSecure ? 443 : 80)}`;
  const secure = (socket: Duplex): Duplex =>
    tls.connect({ socket, host, ...trust, ...(isIP(host) ? {} : { servername: host }) });
  return Object.assign(agent, {
    createConnection(_: unknown, done: (error: unknown, socket?: Duplex) => void): void {
      tunnel(proxyUrl, target)
        .then((socket) => (isSecure ? secure(socket) : socket))
        .then((socket) => done(null, socket), done);
    },
  });
}

function tunnel(proxy: URL, target: string): Promise<Duplex> {
  return new Promise((resolve, reject) => {
    const headers: Record<string, string> = { host: target };
    if (proxy.username) {
      const user = `${decodeURIComponent(proxy.username)}:${decodeURIComponent(proxy.password)}`;
      headers["proxy-authorization"] = `Basic ${Buffer.from(user).toString("base64")}`;
    }
    const place = { host: hostOf(proxy), port: proxy.port, agent: false, timeout: TUNNEL_MS };
    const request = http.request({ ...place, method: "CONNECT", path: target, headers });
    const fail = (problem: string): void => reject(new Error(`the proxy ${proxy.host}: ${problem}`));
    request.once("timeout", () => request.destroy(new Error("no answer in time")));
    request.on("error", (error) => fail(error.message));
    request.once("connect", ({ statusCode, statusMessage }, socket) => {
      if (statusCode === 200) return resolve(socket.setTimeout(0));
      socket.destroy();
      fail(`it answered ${statusCode} ${statusMessage}`);
    });
    request.end();
  });
}

export function readText(response: http.IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    response.on("data", (chunk: Buffer) => chunks.push(chunk));
    response.on("error", reject);
    response.once("end", () => resolve(Buffer.concat(chunks).toString()));
  });
}
