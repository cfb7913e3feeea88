import { accessSync, closeSync, constants, openSync, readSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, resolve } from "node:path";
import { LeaseholdError } from "./errors.js";

/** Finds the program in `LEASEHOLD_BIN`, else in this platform's package, else on `PATH`. */
export function findBinary(): string {
  const named = process.env.LEASEHOLD_BIN;
  if (named) {
    if (firstBytes(named) !== undefined) return resolve(named);
    throw new LeaseholdError("not_found", `LEASEHOLD_BIN is ${named}, which is no program that can be run`);
  }
  const platform = `leasehold-${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${platform}/leasehold`);
  } catch {
    const candidates = (process.env.PATH ?? "")
      .split(delimiter)
      .map((folder) => resolve(folder, "leasehold"));
    // Under npx this package's own command comes first, and would start itself without end.
    const found = candidates.find((path) => ![undefined, "#!"].includes(firstBytes(path)));
    if (found) return found;
    const remedy = `install the package ${platform}, put the program on PATH, or set LEASEHOLD_BIN`;
    throw new LeaseholdError("not_found", `the program \`leasehold\` is missing: ${remedy}`);
  }
}

/** Gives nothing unless the path is a file that may be run. */
function firstBytes(path: string): string | undefined {
  let descriptor: number | undefined;
  try {
    accessSync(path, constants.X_OK);
    descriptor = openSync(path, "r");
    const bytes = Buffer.alloc(2);
    readSync(descriptor, bytes);
    return bytes.toString("latin1");
  } catch {
    return undefined;
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}
