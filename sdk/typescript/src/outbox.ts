import { randomUUID } from "node:crypto";
import { refuseWhileImporting } from "./host/scope.js";
import { encode } from "./json.js";
import type { TaskSpec } from "./model.js";

/** A client of `pg` that is in a transaction, or the `sql` that postgres.js gives to `begin`. */
export type Transaction =
  | { unsafe(text: string, values: string[]): PromiseLike<unknown> }
  | { query(text: string, values: string[]): PromiseLike<unknown> };

export interface OutboxOptions {
  /** The relay's `--table`, perhaps with its schema. By default it is `leasehold_outbox`. */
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
  const name = table.split(".").map((part) => `"${part.replaceAll('"', '""')}"`);
  // postgres.js would encode the text once more if the parameter itself had the type json.
  const statement = `INSERT INTO ${name.join(".")} (key, task) VALUES ($1, $2::text::json)`;
  const values = [key, encode(task, "the task")];
  await ("unsafe" in transaction
    ? transaction.unsafe(statement, values)
    : transaction.query(statement, values));
  return key;
}
