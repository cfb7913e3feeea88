import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { type Duration, milliseconds } from "../duration.js";
import { LeaseholdError, messageOf } from "../errors.js";
import { hosting } from "../host/scope.js";

export const DEFAULT_SERVER = "http://127.0.0.1:7411";
export const NO_SERVER = "none";

/** Each defaults to the variable that the command line reads, and in a handler to its worker's setting. */
export interface ClientOptions {
  /** A URL, or several. `LEASEHOLD_SERVER`. */
  server?: string | readonly string[] | undefined;
  /** `LEASEHOLD_TOKEN`. */
  token?: string | undefined;
  /** A file with the token, which is read again when the server refuses that. `LEASEHOLD_TOKEN_FILE`. */
  tokenFile?: string | undefined;
  /** A PEM file with the certificates to trust. `LEASEHOLD_TLS_CA`. */
  tlsCa?: string | undefined;
  /** The URL of an HTTP proxy that takes `CONNECT`. `LEASEHOLD_PROXY`. */
  proxy?: string | undefined;
  /** How long a call goes on with no server: 1m, or 1d in a wait for work. `LEASEHOLD_RETRY_FOR`. */
  retryFor?: Duration | undefined;
}

export interface Settings {
  /** URLs with commas between, `none`, or nothing if no server is named. */
  server?: string | undefined;
  token?: string | undefined;
  tokenFile?: string | undefined;
  certificates?: string | undefined;
  proxy?: string | undefined;
  retryForMs?: number | undefined;
}

const variable = (name: string): string | undefined => process.env[`LEASEHOLD_${name}`] || undefined;

export function settingsOf(options: ClientOptions): Settings {
  // A worker's token is for the worker's servers alone.
  const worker = options.server === undefined ? hosting.connection : undefined;
  const isLocal = /^(1|y|yes|t|true|on)$/i.test(variable("LOCAL") ?? "");
  const named = typeof options.server === "object" ? options.server.join(",") : options.server;
  const inheritedFile = options.token ? undefined : (worker?.token_file ?? variable("TOKEN_FILE"));
  const ownFile = options.tokenFile ?? inheritedFile;
  const tokenFile = ownFile && resolve(ownFile);
  const tlsCa = options.tlsCa ?? (worker?.tls_ca ? undefined : variable("TLS_CA"));
  const retryFor = options.retryFor ?? variable("RETRY_FOR")?.replace(/^[\d.]+$/, "$&s");
  return {
    server: named ?? worker?.server ?? (isLocal ? NO_SERVER : variable("SERVER")),
    token: tokenFile ? readSetting(tokenFile) : (options.token ?? worker?.token ?? variable("TOKEN"))?.trim(),
    tokenFile,
    certificates: tlsCa ? readSetting(tlsCa) : (worker?.tls_ca ?? undefined),
    proxy: options.proxy ?? worker?.proxy ?? variable("PROXY"),
    retryForMs: retryFor === undefined ? undefined : milliseconds(retryFor),
  };
}

export function readSetting(path: string): string {
  let content: string;
  try {
    content = readFileSync(path, "utf8").trim();
  } catch (error) {
    throw new LeaseholdError("invalid", `cannot read ${path}: ${messageOf(error)}`);
  }
  if (!content) throw new LeaseholdError("invalid", `${path} is empty`);
  return content;
}

/** The text is left out of the error, since it may hold a password. */
export function parseUrl(text: string, what: string, protocols: readonly string[]): URL {
  const full = text.includes("://") ? text.trim() : `http://${text.trim()}`;
  const url = URL.canParse(full) ? new URL(full) : undefined;
  if (url && protocols.includes(url.protocol)) return url;
  throw new LeaseholdError("invalid", `${what} must be a URL that starts with ${protocols.join("// or ")}//`);
}
