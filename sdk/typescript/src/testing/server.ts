import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { App } from "../app.js";
import { Client } from "../client/client.js";
import { Link } from "../client/link.js";
import { isHost } from "../host/scope.js";
import { type LocalStore, startLocal } from "../local.js";

export interface TestServer {
  url: string;
  token: string;
  /** Stops the server and its worker, and removes the store. */
  stop(): Promise<void>;
}

/**
 * Starts a real server on a free port, with an empty store and a worker for the app. Until it is stopped,
 * the app submits there, whatever server is named. The worker imports the modules that declare the tasks.
 * `secrets` gives the values that it has, by name.
 */
export async function startTestServer(
  app: App,
  { secrets = {} }: { secrets?: Record<string, string> } = {},
): Promise<TestServer> {
  if (isHost()) {
    throw new Error("the worker has imported the test's own file: declare the tasks in another module");
  }
  if (app.testClient) throw new Error("the app already has a test server: stop that one first");
  const folder = await mkdtemp(join(tmpdir(), "leasehold-"));
  const removeFolder = (): Promise<void> => rm(folder, { recursive: true, force: true, maxRetries: 3 });
  const start = async (): Promise<LocalStore> => {
    // It is named even if it is empty, so that the developer's own LEASEHOLD_SECRETS is not used.
    const kept = join(folder, "secrets");
    await mkdir(kept);
    // The worker drops one line break at the end.
    for (const [name, value] of Object.entries(secrets)) await writeFile(join(kept, name), `${value}\r\n`);
    return startLocal([app], folder, ["--secrets", kept]);
  };
  const local = await start().catch(async (error: unknown) => {
    await removeFolder();
    throw error;
  });
  const address = { server: local.server, token: local.token };
  // As a fallback it is reached directly, whatever proxy the environment names.
  app.testClient = new Client(new Link({ server: "none", retryFor: "5s" }, async () => address));
  const stop = async (): Promise<void> => {
    app.testClient = undefined;
    await local.stop();
    await removeFolder();
  };
  return { url: local.server, token: local.token, stop };
}
