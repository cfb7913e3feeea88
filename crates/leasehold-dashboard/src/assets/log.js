// Keeps the log on a task's page growing.

import { follow } from "./stream.js";

// The page keeps about this many characters, and drops the oldest.
const MOST_CHARACTERS = 1_000_000;

let current = null;
let outcome;
let stop = () => {};

function append(log, text) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  // Lengthening a node leaves a selection in it alone, and keeps the nodes few.
  if (log.lastChild?.length < 16_384) log.lastChild.appendData(text);
  else if (text) log.append(text);
  let excess = [...log.childNodes].reduce((sum, node) => sum + node.length, -MOST_CHARACTERS);
  while (excess > log.firstChild?.length) {
    excess -= log.firstChild.length;
    log.firstChild.remove();
    log.dataset.cut = "";
  }
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

// Follows the page's log if it has one and `live` is true. Call it whenever either may have changed.
export function followLog(live) {
  const log = live ? document.querySelector("[data-log]") : null;
  // An attempt that was lost goes on if its worker comes back in time.
  const before = outcome;
  if (log) outcome = log.parentNode.dataset.outcome;
  if (before === "lost" && outcome !== "lost") delete log.dataset.ended;
  else if (log === current) return;
  stop();
  current = log;
  if (!log || "ended" in log.dataset) return;
  stop = follow(() => `${log.dataset.log}&from=${log.dataset.from ?? ""}`, {
    text({ text, next }) {
      log.dataset.from = next;
      append(log, text);
    },
    end() {
      log.dataset.ended = "";
      stop();
    },
  });
}

for (const log of document.querySelectorAll("[data-log]")) log.scrollTop = log.scrollHeight;
