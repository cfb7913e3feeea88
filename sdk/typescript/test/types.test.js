import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { SDK } from "./support.js";

test("tsc accepts the right uses of the package, and refuses the wrong ones", () => {
  const words = ["--project", "test/types"];
  const { status, stdout } = spawnSync("node_modules/.bin/tsc", words, { cwd: SDK, encoding: "utf8" });
  assert.equal(status, 0, stdout);
});
