/**
 * JSON in which no number changes its value.
 *
 * Node 20 gives a reviver no source text and has no `JSON.rawJSON`. So a number that a double cannot hold
 * passes through the native parser and printer as a string with a random mark. A cheap test comes first,
 * which keeps ordinary values off that path.
 */

import { randomUUID } from "node:crypto";
import { LeaseholdError } from "./errors.js";

const NUMBER = /^-?(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;

/** A JSON number that is no plain integer, and that a `number` would round. It is written back as it came. */
export class Decimal {
  readonly text: string;

  constructor(text: string) {
    if (!NUMBER.test(text)) throw new TypeError(`"${text}" is not a number as JSON writes one`);
    this.text = text;
  }

  /** The nearest `number`. */
  valueOf(): number {
    return Number(this.text);
  }

  toString(): string {
    return this.text;
  }

  /** For `JSON.stringify`, which can keep the digits only in a string. */
  toJSON(): string {
    return this.text;
  }
}

type StoredPart<T> = unknown extends T
  ? T
  : T extends string | number | boolean | null | undefined
    ? T
    : T extends bigint | Decimal
      ? T | number
      : T extends { toJSON(): infer Json }
        ? Json
        : { [Key in keyof T]: StoredPart<T[Key]> };

/** What a `T` is once it has been stored as JSON: a `Date` is a string, and no value at all is `null`. */
export type Stored<T> = unknown extends T ? T : T extends void ? null : StoredPart<T>;

const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");
/** A double keeps any number that has fewer characters than this, and an exponent of up to two digits. */
const LONG = 16;
const LONG_EXPONENT = /\d[eE][\d+-]\d\d\d*(?![^,\]}\s])/;
const STRING_OR_LONG_NUMBER =
  /"[^"\\]*(?:\\.[^"\\]*)*"|(?<![\d.eE+-])-?\d(?:[\d.]{15}|[\d.]*[eE][+-]?\d{3})[\d.eE+-]*/g;
const INTEGER = /^-?\d+$/;
/** Past the server's limit, so that only a value that contains itself is likely to get here. */
const DEEPEST = 200;

export function decode(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!hasLongDigits(text) && !LONG_EXPONENT.test(text)) return value;
  let [marked, end] = ["", 0];
  for (const { 0: token, index } of text.matchAll(STRING_OR_LONG_NUMBER)) {
    if (token.startsWith('"') || fitsDouble(token)) continue;
    marked += `${text.slice(end, index)}"${MARK}${token}"`;
    end = index + token.length;
  }
  if (end === 0) return value;
  return JSON.parse(marked + text.slice(end), (_, part: unknown) => {
    if (typeof part !== "string" || !part.startsWith(MARK)) return part;
    const token = part.slice(MARK.length);
    return INTEGER.test(token) ? BigInt(token) : new Decimal(token);
  });
}

/** Looks back from the end of each stretch that could be a long number, and so skips most characters. */
function hasLongDigits(text: string): boolean {
  for (let end = LONG - 1; end < text.length; ) {
    let at = end;
    while (at > end - LONG && isDigitOrPoint(text.charCodeAt(at))) at--;
    if (at === end - LONG) return true;
    end = at + LONG;
  }
  return false;
}

function isDigitOrPoint(code: number): boolean {
  return (code >= 0x30 && code <= 0x39) || code === 0x2e;
}

function fitsDouble(token: string): boolean {
  const number = Number(token);
  if (INTEGER.test(token)) return Number.isSafeInteger(number);
  const printed = String(number);
  return printed === token || (Number.isFinite(number) && canonical(printed) === canonical(token));
}

/** The same text for all spellings of one magnitude. */
function canonical(token: string): string {
  const [, whole = "", fraction = "", exponent = "0"] = NUMBER.exec(token) ?? [];
  const digits = whole + fraction;
  const first = digits.search(/[1-9]/);
  if (first < 0) return "0";
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  return `${digits.slice(first, end)}e${Number(exponent) + whole.length - first}`;
}

/** Refuses what `JSON.stringify` would silently turn into `null` or `{}`. `what` names the value for that. */
export function encode(value: unknown, what: string): string {
  if (value === undefined || value === null) return "null";
  let hasExactNumbers: boolean;
  try {
    hasExactNumbers = survey(value, 0);
  } catch (error) {
    if (!(error instanceof Unstorable)) throw error;
    const place = error.path.length > 0 ? pathText(error.path.slice(0, 12)) : "it";
    throw new LeaseholdError("invalid", `${what} cannot be stored as JSON: ${place} ${error.message}`);
  }
  if (!hasExactNumbers) return JSON.stringify(value) ?? "null";
  const marked = JSON.stringify(value, function (this: Record<string, unknown>, key, part: unknown) {
    // `part` has been through `toJSON`, which many programs also give to BigInt.
    const exact = [this[key], part].find((it) => typeof it === "bigint" || it instanceof Decimal);
    return exact === undefined ? part : `${MARK}${exact}`;
  });
  return marked.replace(MARKED, "$1");
}

class Unstorable extends Error {
  readonly path: PropertyKey[] = [];
}

/** Says whether the value has a `bigint` or a `Decimal` in it. */
function survey(value: unknown, depth: number): boolean {
  if (typeof value === "object") return value !== null && surveyObject(value, depth);
  if (typeof value === "number" && !Number.isFinite(value)) throw new Unstorable(`is ${value}`);
  if (typeof value === "function" || typeof value === "symbol") throw new Unstorable(`is a ${typeof value}`);
  return typeof value === "bigint";
}

function surveyObject(value: object, depth: number): boolean {
  if (depth > DEEPEST) throw new Unstorable("contains itself, or is nested too deeply");
  if ("toJSON" in value && typeof value.toJSON === "function") {
    if (value instanceof Date && Number.isNaN(value.getTime())) throw new Unstorable("is an invalid Date");
    return value instanceof Decimal || survey(value.toJSON(), depth + 1);
  }
  const isArray = Array.isArray(value);
  if (!isArray && Object.getPrototypeOf(value) !== Object.prototype) {
    const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
    const remedy = type === "Promise" ? "await it" : "turn it into plain objects, arrays or strings";
    if (type !== "Object") throw new Unstorable(`is of the type ${type}: ${remedy}`);
  }
  let found = false;
  let key: string | number = 0;
  try {
    if (isArray) {
      for (key = 0; key < value.length; key++) found = survey(value[key], depth + 1) || found;
    } else {
      for (key of Object.keys(value)) found = survey(value[key as keyof object], depth + 1) || found;
    }
  } catch (error) {
    if (error instanceof Unstorable) error.path.unshift(key);
    throw error;
  }
  return found;
}

/** Such as `orders[2].total`. */
export function pathText(path: readonly PropertyKey[]): string {
  const parts = path.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`));
  return parts.join("").replace(/^\./, "");
}
