// Keeps the log on a task's page growing.
//
// A log is a row of blocks. The last is open: the server sends it whole each time, since a progress bar may redraw
// it. A browser lays out a whole block again when any of it changes, which for a megabyte of Japanese takes
// seconds. So blocks are small, and the style sheet has those that are out of sight skipped.

import { all } from "./dom.js";
import { poll } from "./poll.js";

/** @typedef {{ cut: boolean, settled: string, open: string, next: number }} Tail */

/** The page keeps about this many characters, and drops the oldest. */
const MOST_CHARACTERS = 1_000_000;
const BLOCK_CHARACTERS = 8192;
const BUSY_MS = 300;
const QUIET_MS = 1000;

/** @type {HTMLElement | undefined} */
let current;
/** @type {string | undefined} */
let currentOutcome;
let stop = () => {};

/** @param {Node} block */
const textOf = (block) => block.textContent ?? "";

/**
 * @param {Element} block
 * @param {string} text
 */
function lengthen(block, text) {
  // Lengthening a node leaves a selection in it alone.
  if (block.firstChild instanceof Text) block.firstChild.appendData(text);
  else if (text) block.append(text);
}

/**
 * How much of a text goes into a block that has room for so many more characters. It ends with a line, unless that
 * is far too long, and then with a character.
 * @param {string} text
 * @param {number} room
 */
function share(text, room) {
  const lineEnd = text.indexOf("\n", Math.max(room, 0)) + 1 || text.length;
  const most = Math.max(room + BLOCK_CHARACTERS, 2);
  if (lineEnd <= most) return lineEnd;
  return text.codePointAt(most - 1) === text.charCodeAt(most - 1) ? most : most - 1;
}

/**
 * @param {Element} open
 * @param {string} text
 */
function settle(open, text) {
  for (let rest = text; rest; ) {
    let block = /** @type {HTMLElement | null} */ (open.previousElementSibling);
    const held = block ? textOf(block) : "";
    const isFull = held.length >= (held.endsWith("\n") ? 1 : 2) * BLOCK_CHARACTERS;
    if (!block || isFull) {
      block = document.createElement("span");
      open.before(block);
    }
    const length = share(rest, BLOCK_CHARACTERS - textOf(block).length);
    lengthen(block, rest.slice(0, length));
    rest = rest.slice(length);
    // It stands for the block's height until that has been in sight.
    block.style.setProperty("--lines", String(textOf(block).split("\n").length));
  }
}

/**
 * @param {HTMLElement} log
 * @param {Omit<Tail, "next">} tail
 */
function add(log, { cut, settled, open }) {
  const last = /** @type {Element} */ (log.lastElementChild);
  if (cut) log.replaceChildren(last);
  settle(last, settled);
  const shown = textOf(last);
  if (open.startsWith(shown)) lengthen(last, open.slice(shown.length));
  else last.textContent = open;

  const blocks = [...log.children];
  let excess = blocks.reduce((sum, block) => sum + textOf(block).length, -MOST_CHARACTERS);
  if (cut || excess > 0) log.dataset.cut = "";
  for (const block of blocks) {
    if (excess <= 0) break;
    excess -= textOf(block).length;
    block.remove();
  }
}

/**
 * @param {HTMLElement} log
 * @param {string | undefined} outcome That of the attempt, if it has ended, after which its log is whole.
 */
function follow(log, outcome) {
  return poll({
    address: () => `${log.dataset.log}&from=${log.dataset.from ?? ""}`,
    /** @param {Tail} tail */
    take(tail) {
      const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
      const hasGrown = log.dataset.from !== String(tail.next);
      log.dataset.from = String(tail.next);
      add(log, tail);
      if (wasAtEnd) log.scrollTop = log.scrollHeight;
      if (!outcome) return hasGrown ? BUSY_MS : QUIET_MS;
      log.dataset.ended = "";
      return null;
    },
  });
}

/**
 * Follows the page's log, if it has one and `live` is true. Call it whenever either may have changed.
 * @param {boolean} live
 */
export function followLog(live) {
  const [log] = live ? all("[data-log]") : [];
  // An attempt that was lost goes on if its worker comes back in time, so an outcome may also go away.
  const outcome = log?.parentElement?.dataset.outcome;
  if (log === current && outcome === currentOutcome) return;
  stop();
  [current, currentOutcome] = [log, outcome];
  if (!log) return;
  delete log.dataset.ended;
  stop = follow(log, outcome);
}

// What came with the page is one block.
for (const log of all("[data-log]")) {
  const [settled, open] = log.children;
  settled.remove();
  settle(open, textOf(settled));
  log.scrollTop = log.scrollHeight;
}
