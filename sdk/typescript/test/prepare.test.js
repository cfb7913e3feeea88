import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { Sandbox, SDK } from "./support.js";

test("the package is compiled again only when it is out of date", async (t) => {
  const sandbox = new Sandbox(t);
  for (const name of ["scripts/prepare", "package.json", "package-lock.json", "tsconfig.json"])
    cpSync(SDK + name, sandbox.path(name));
  cpSync(`${SDK}package-lock.json`, sandbox.path("node_modules/.installed"));
  for (const name of ["node_modules/.bin", "node_modules/@types"])
    symlinkSync(SDK + name, sandbox.path(name));
  mkdirSync(sandbox.path("src/cli"), { recursive: true });
  sandbox.write("src/cli/main.ts", "export const version = 1;");
  sandbox.write("src/spare.ts", "export {};");
  const prepare = async () => (await sandbox.start(sandbox.path("scripts/prepare"), []).ended).status;
  const main = sandbox.path("dist/cli/main.js");

  assert.equal(await prepare(), 0);
  const compiledAt = statSync(main).ctimeMs;
  assert.deepEqual([await prepare(), statSync(main).ctimeMs], [0, compiledAt]);

  sandbox.write("src/cli/main.ts", "export const version: string = 2;");
  for (const _ of ["first", "again"]) assert.notEqual(await prepare(), 0);
  sandbox.write("src/cli/main.ts", "export const version = 2;");
  rmSync(sandbox.path("src/spare.ts"));
  assert.equal(await prepare(), 0);
  assert(!existsSync(sandbox.path("dist/spare.js")));

  rmSync(main);
  assert.equal(await prepare(), 0);
  assert.match(readFileSync(main, "utf8"), /version = 2/);
});
