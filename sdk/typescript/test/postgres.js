// A throw-away PostgreSQL.

import assert from "node:assert/strict";
import { chownSync, existsSync, readdirSync } from "node:fs";
import { freePort, Sandbox } from "./support.js";

const VERSIONS = "/usr/lib/postgresql";
const programs = (existsSync(VERSIONS) ? readdirSync(VERSIONS) : [])
  .map((version) => `${VERSIONS}/${version}/bin`)
  .find((folder) => existsSync(`${folder}/initdb`));
export const skip =
  !programs && !process.env.LEASEHOLD_TEST_REQUIRE_POSTGRES && "PostgreSQL is not installed";

export async function startPostgres(t) {
  const sandbox = new Sandbox();
  // It refuses to run as root.
  const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  if (user.uid) chownSync(sandbox.folder, user.uid, user.gid);
  const run = (name, words) => sandbox.start(`${programs}/${name}`, words.split(" "), {}, user);
  let server;
  t.after(async () => {
    await server?.kill("SIGQUIT");
    await sandbox.close();
  });
  const made = await run("initdb", "-D data -U tester -A trust -E UTF8 -N").ended;
  assert.equal(made.status, 0, made.stderr);
  const port = await freePort();
  server = run("postgres", `-D data -F -h 127.0.0.1 -p ${port} -c unix_socket_directories= -c lc_messages=C`);
  await server.says(/ready to accept connections/);
  return `postgres://tester@127.0.0.1:${port}/postgres`;
}
