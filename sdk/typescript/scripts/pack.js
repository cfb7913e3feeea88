// Packs the compiled package, and a platform package for each binary. Prints the paths of the tarballs.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const sdk = fileURLToPath(new URL("..", import.meta.url));
const here = `${process.platform}-${process.arch}`;
const [destination, ...binaries] = process.argv.slice(2);
if (binaries.length === 0) {
  console.error(`Usage: pack FOLDER [PLATFORM=]BINARY...\nPLATFORM is by default this one, ${here}.`);
  process.exit(2);
}
const { devDependencies: _, ...manifest } = JSON.parse(readFileSync(join(sdk, "package.json"), "utf8"));
const { version, license } = manifest;

function pack(fields, files) {
  const stage = mkdtempSync(join(tmpdir(), "leasehold-pack-"));
  try {
    for (const name of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(join(sdk, "../..", name), join(stage, name));
    for (const [name, from] of Object.entries(files)) {
      cpSync(from, join(stage, name), { recursive: true, dereference: true });
    }
    if (files.leasehold) chmodSync(join(stage, "leasehold"), 0o755);
    const contents = { ...fields, files: [...Object.keys(files), "LICENSE-*"] };
    writeFileSync(join(stage, "package.json"), JSON.stringify(contents, null, 2));
    const words = ["pack", "--silent", "--pack-destination", resolve(destination)];
    console.log(resolve(destination, execFileSync("npm", words, { cwd: stage, encoding: "utf8" }).trim()));
  } finally {
    rmSync(stage, { recursive: true });
  }
}

mkdirSync(destination, { recursive: true });
// They are named only here, so that `npm ci` in the checkout needs no release of them.
const optionalDependencies = {};
for (const argument of binaries) {
  const [, platform = here, binary] = /^(?:([a-z0-9]+-[a-z0-9]+)=)?(.*)$/.exec(argument);
  if (platform === here) {
    const own = execFileSync(resolve(binary), ["--version"], { encoding: "utf8" }).trim();
    if (own !== `leasehold ${version}`) throw new Error(`${binary} is ${own}, and the package is ${version}`);
  }
  const [name, [os, cpu]] = [`leasehold-${platform}`, platform.split("-")];
  const description = `The program of the package leasehold, for ${platform}`;
  pack(
    { name, version, description, license, os: [os], cpu: [cpu], preferUnplugged: true },
    { leasehold: binary },
  );
  optionalDependencies[name] = version;
}
pack(
  { ...manifest, optionalDependencies },
  { dist: join(sdk, "dist"), "README.md": join(sdk, "../../docs/typescript.md") },
);
