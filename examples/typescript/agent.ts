// An agent that plans, has sub-agents look things up, and waits for an approval. ask.ts submits it.
//
// The agent starts from the top after each wait, and yet its log shows each question paid for once.

import { setTimeout } from "node:timers/promises";
import { App } from "leasehold";
import { z } from "zod";

export const app = new App();

/** Stands in for a paid call to a model. */
async function askModel<T>(question: string, answer: T, signal: AbortSignal): Promise<T> {
  console.log(`paying for: ${question}`);
  await setTimeout(50, undefined, { signal });
  return answer;
}

const research = app.task("research", { input: z.string(), retries: 3 }, (ctx, topic) =>
  ctx.step("notes", () => askModel(`notes on ${topic}`, `notes on ${topic}`, ctx.signal)),
);

const Mail = z.object({ from: z.email(), subject: z.string() });

export const agent = app.task("agent", { input: Mail, retries: 3, deadline: "14d" }, async (ctx, mail) => {
  const topics = await ctx.step("plan", () => askModel("a plan", mail.subject.split(" and "), ctx.signal));
  await ctx.progress(1 / 3, `looking up ${topics.length} topics`);

  const children = await Promise.all(topics.map((topic, i) => ctx.spawn(`research/${i}`, research, topic)));
  const notes = await ctx.join(children);

  const draft = await ctx.step("draft", async () => {
    const text = await askModel("a draft", `A report from ${notes.join(" and ")}`, ctx.signal);
    await ctx.emit(text);
    return text;
  });

  if (!(await ctx.receive("approval", { timeout: "3d", schema: z.boolean() }))) return "declined";

  // A step can run twice if its worker dies, so its effect has a key by which a repeat is known.
  await ctx.step("reply", () => console.log(`mailing "${draft}" under the key ${ctx.task.id}/reply`));
  return `sent to ${mail.from}`;
});
