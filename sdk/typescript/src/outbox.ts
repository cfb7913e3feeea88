import { randomUUID } from "node:crypto";
import { LeaseholdError } from "./errors.js";
import { refuseWhileImporting } from "./host/scope.js";
import { encode } from "./json.js";
import type { TaskSpec } from "./model.js";

/** The relay's bounds, which leave room in PostgreSQL's names for those of the table's indexes. */
const TABLE_NAME_BYTES = 58;
const SCHEMA_NAME_BYTES = 63;

/** A client of `pg` that is in a transaction, or the `sql` that postgres.js gives to `begin`. */
export type Transaction =
  | { unsafe(text: string, values: string[]): PromiseLike<unknown> }
  | { query(text: string, values: string[]): PromiseLike<unknown> };

export interface OutboxOptions {
  /** The relay's `--table`: `NAME` or `SCHEMA.NAME`, whose case counts. By default `leasehold_outbox`. */
  table?: string | undefined;
}

/**
 * Submits a task if and when the transaction commits, by way of a table that `leasehold relay` drains. It
 * gives the key that the task will have.
 */
export async function submitIn(
  transaction: Transaction,
  task: TaskSpec,
  { table = "leasehold_outbox" }: OutboxOptions = {},
): Promise<string> {
  refuseWhileImporting();
  const key = task.key ?? `outbox/${randomUUID()}`;
  // postgres.js would encode the text once more if the parameter itself had the type json.
  const statement = `INSERT INTO ${quoted(table)} (key, task) VALUES ($1, $2::text::json)`;
  const values = [key, encode(task, "the task")];
  await ("unsafe" in transaction
    ? transaction.unsafe(statement, values)
    : transaction.query(statement, values));
  return key;
}

/** A name that the relay would refuse is refused here, since its rows would never be submitted. */
function quoted(table: string): string {
  const parts = table.split(".");
  const bounds = parts.length === 1 ? [TABLE_NAME_BYTES] : [SCHEMA_NAME_BYTES, TABLE_NAME_BYTES];
  const fits = (part: string, index: number): boolean =>
    /^\P{Cc}+$/u.test(part) && Buffer.byteLength(part) <= (bounds[index] ?? 0);
  if (!parts.every(fits)) {
    const remedy = `write NAME or SCHEMA.NAME, with 1 to ${TABLE_NAME_BYTES} bytes in NAME`;
    throw new LeaseholdError("invalid", `${JSON.stringify(table)} cannot be an outbox table: ${remedy}`);
  }
  return parts.map((part) => `"${part.replaceAll('"', '""')}"`).join(".");
}
