// Servers, workers and folders for tests. Importing this clears the developer's own settings.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import http from "node:http";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const SDK = fileURLToPath(new URL("..", import.meta.url));
export const COMMAND = join(SDK, "dist/cli/main.js");
export const BINARY = resolve(process.env.LEASEHOLD_BIN ?? join(SDK, "../../target/debug/leasehold"));
assert(existsSync(BINARY), `${BINARY} is missing: run \`cargo build\`, or set LEASEHOLD_BIN`);

for (const name of Object.keys(process.env)) {
  if (/^(LEASEHOLD_(?!TEST_)|OTEL_|TRACEPARENT|npm_command|NODE_TEST_CONTEXT)/.test(name))
    delete process.env[name];
}
// `none` keeps every test from the default port.
Object.assign(process.env, { LEASEHOLD_BIN: BINARY, LEASEHOLD_SERVER: "none" });

export async function until(what, condition) {
  const deadline = Date.now() + 30_000;
  for (;;) {
    const found = await condition();
    if (found) return found;
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(20);
  }
}

export async function all(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export async function logOf(run, options) {
  return (await all(run.logs(options))).map((chunk) => chunk.text).join("");
}

export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

export async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

/** An HTTP server of the test's own. */
export async function standIn(t, onRequest) {
  const server = http.createServer(onRequest);
  t.after(() => server.close().closeAllConnections());
  return Object.assign(server, { url: `http://127.0.0.1:${await listen(server)}` });
}

/** Passes requests on to a server. `onAnswer` can take the place of passing an answer back. */
export function relay(t, url, onAnswer) {
  return standIn(t, (request, response) => {
    const { method, headers } = request;
    const onward = http.request(url + request.url, { method, headers, agent: false }, (answer) => {
      if (!onAnswer(request, answer, response))
        answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    });
    request.pipe(onward.on("error", () => response.destroy()));
  });
}

export function isAlive(pid) {
  try {
    return !execFileSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).startsWith("Z");
  } catch {
    return false;
  }
}

export function descendants(root) {
  const lines = execFileSync("ps", ["-A", "-o", "pid=,ppid="], { encoding: "utf8" }).trim().split("\n");
  const pairs = lines.map((line) => line.trim().split(/\s+/).map(Number));
  const below = (pid) => pairs.filter(([, parent]) => parent === pid).flatMap(([it]) => [it, ...below(it)]);
  return below(root);
}

/** A folder outside the checkout, and the processes that a test starts in it. */
export class Sandbox {
  // The name tries the quoting of every command that has it.
  folder = mkdtempSync(join(tmpdir(), "leasehold it's "));
  #programs = [];

  constructor(test) {
    test?.after(() => this.close());
  }

  path(name) {
    return join(this.folder, name);
  }

  write(name, content) {
    writeFileSync(this.path(name), content);
    return this.path(name);
  }

  /** Makes it a project that has the package and these others. */
  project(...packages) {
    this.write("package.json", '{"type": "module"}');
    mkdirSync(this.path("node_modules/.bin"), { recursive: true });
    symlinkSync(SDK, this.path("node_modules/leasehold"));
    symlinkSync(COMMAND, this.path("node_modules/.bin/leasehold"));
    for (const name of packages)
      symlinkSync(join(SDK, "node_modules", name), this.path(`node_modules/${name}`));
    return this;
  }

  start(command, words, env = {}, options = {}) {
    const child = spawn(command, words, { cwd: this.folder, env: { ...process.env, ...env }, ...options });
    const program = { child, stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) {
      child[name].setEncoding("utf8").on("data", (text) => {
        program[name] += text;
      });
    }
    program.ended = once(child, "close").then(([status, signal]) => ({ ...program, status, signal }));
    program.says = (pattern) =>
      until(pattern, () => {
        const found = pattern.exec(program.stdout + program.stderr);
        assert(found || child.stderr.readable, `it has ended without ${pattern}: ${program.stderr}`);
        return found;
      });
    program.kill = (signal) => {
      child.kill(signal);
      return program.ended;
    };
    this.#programs.push(program);
    return program;
  }

  node(words, env) {
    return this.start(process.execPath, words, env);
  }

  async server(words = [], address = "127.0.0.1:0", store = "store") {
    const program = this.start(BINARY, ["server", "--store", store, "--listen", address, ...words]);
    [, program.url] = await program.says(/listening on (\S+)\n/);
    return program;
  }

  worker(url, words, env) {
    return this.node([COMMAND, "worker", ...words, "--server", url, "--dir", "worker"], env);
  }

  async close() {
    for (const { child, kill } of this.#programs.reverse()) {
      const isRunning = child.exitCode === null && child.signalCode === null;
      const family = isRunning ? descendants(child.pid) : [];
      const ended = kill("SIGKILL");
      for (const pid of family) {
        try {
          process.kill(pid, "SIGKILL");
        } catch {
          // It has ended with its parent.
        }
      }
      await ended;
    }
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
