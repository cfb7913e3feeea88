import { messageOf, PermanentError } from "./errors.js";
import { encode, pathText } from "./json.js";

/** A validator that follows Standard Schema, as those of Zod, Valibot and ArkType do. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly version: 1;
    readonly validate: (value: unknown) => Verdict<Output> | Promise<Verdict<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

type Verdict<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

const ISSUES_SHOWN = 10;

/** Gives what the schema makes of the value. It makes a promise only if the validator does. */
export function check(schema: Schema, value: unknown, what: string, code: string): unknown {
  const standard = schema["~standard"];
  const conclude = (verdict: Verdict<unknown>): unknown => {
    if (!verdict.issues) return verdict.value;
    // JSON has only `null` for a value that was left out, and a validator may expect `undefined`.
    if (value === null) return check(schema, undefined, what, code);
    const shown = verdict.issues.slice(0, ISSUES_SHOWN).map(describe);
    const hidden = verdict.issues.length - shown.length;
    if (hidden > 0) shown.push(`and ${hidden} more`);
    throw new PermanentError(`${what} does not fit: ${shown.join("; ")}`, { code });
  };
  const verdict = standard.validate(value);
  return verdict instanceof Promise ? verdict.then(conclude) : conclude(verdict);
}

function describe({ message, path = [] }: Issue): string {
  const place = pathText(Array.from(path, (part) => (typeof part === "object" ? part.key : part)));
  return place ? `${place}: ${message}` : message;
}

/** Encodes what a handler has made. Another attempt would make the same, so a failure is final. */
export function toStore(value: unknown, what: string): string {
  try {
    return encode(value, what);
  } catch (error) {
    throw new PermanentError(messageOf(error), { code: "bad_output" });
  }
}
