// `node hello.js` needs no server: with none, the task runs from a store in ./.leasehold.

import { App } from "leasehold";

const app = new App();

const greet = app.task("greet", async (_ctx, name) => `Hello, ${name}!`);

const run = await greet.submit("world");
console.log(await run.result());
