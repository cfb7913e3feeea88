// The keys, and the theme that one of them switches.

import { all, around, byId, dialog } from "./dom.js";
import { togglePause } from "./live.js";

/** How long `g` waits for the key of a section. */
const SECOND_KEY_MS = 1500;

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  try {
    // Coming back to the system's theme means following it again.
    if (theme === system) localStorage.removeItem("leasehold-theme");
    else localStorage.setItem("leasehold-theme", theme);
  } catch {
    // Storage is forbidden: the choice lasts for this page.
  }
}

/** @param {number} step */
function moveThroughRows(step) {
  const rows = all("main tbody tr:has(a)");
  const place = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(place + step, 0)]?.querySelector("a")?.focus();
}

function goToId() {
  const field = /** @type {HTMLInputElement} */ (byId("find"));
  field.focus();
  field.select();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": goToId,
  "?": () => dialog("keys").showModal(),
  j: () => moveThroughRows(1),
  k: () => moveThroughRows(-1),
  p: togglePause,
  t: switchTheme,
};
/** Until when the next key names a section. */
let goUntil = 0;

document.addEventListener("keydown", (event) => {
  const { key, timeStamp } = event;
  const section = timeStamp < goUntil && all("[data-go]").find((link) => link.dataset.go === key);
  goUntil = 0;
  // While a word is being composed, Escape belongs to that.
  if (key === "Escape" && !event.isComposing) around(event, "input")?.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || around(event, "input, dialog")) return;
  if (event.repeat && key !== "j" && key !== "k") return;
  if (key === "g") goUntil = timeStamp + SECOND_KEY_MS;
  const action = section ? () => section.click() : KEYS[key];
  if (action) {
    event.preventDefault();
    action();
  }
});

byId("theme").addEventListener("click", switchTheme);
byId("show-keys").addEventListener("click", KEYS["?"]);
