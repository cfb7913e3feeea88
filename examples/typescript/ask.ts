// `npx tsx ask.ts` submits the agent, shows its draft and asks for the approval.
//
// With a server, run the worker beside it: `npx leasehold worker ./agent.ts`.

import { createInterface } from "node:readline/promises";
import { agent } from "./agent.js";

const run = await agent.submit({ from: "ada@example.com", subject: "tides and winds" });

for await (const draft of run.events({ follow: true })) {
  const terminal = createInterface(process.stdin, process.stdout);
  const answer = await terminal.question(`${draft.value}\nSend it? [y/n] `);
  terminal.close();
  await run.send("approval", answer.trim() === "y");
  break;
}

console.log(await run.result());
