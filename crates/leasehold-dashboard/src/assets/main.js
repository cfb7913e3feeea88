// Buttons, keys and the theme.

import { refresh, togglePause } from "./live.js";

const byId = (id) => document.getElementById(id);

function toast(text, refused) {
  const note = document.createElement("div");
  note.className = `toast ${refused ? "s-failed" : "s-succeeded"}`;
  note.textContent = text;
  note.addEventListener("click", () => note.remove());
  byId("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), refused ? 20_000 : 4000);
}

function confirmed(question, verb) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  byId("proceed").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function act(button) {
  const { post, confirm, done } = button.dataset;
  if (button.ariaBusy || (confirm && !(await confirmed(confirm, button.textContent)))) return;
  button.ariaBusy = "true";
  try {
    const reply = await fetch(post, { method: "POST", headers: { "Content-Type": "application/json" }, body: "{}" });
    const body = await reply.json().catch(() => null);
    toast(reply.ok ? done : `Refused: ${body?.error?.message ?? `status ${reply.status}`}`, !reply.ok);
  } catch {
    toast("The server did not answer, so this may or may not have been done.", true);
  }
  button.ariaBusy = null;
  refresh();
}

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

function moveThroughRows(step) {
  const links = [...document.querySelectorAll("main tbody tr")].map((row) => row.querySelector("a")).filter(Boolean);
  const place = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(place + step, 0)]?.focus();
}

const KEYS = {
  "/": () => byId("find").focus(),
  "?": () => byId("keys").showModal(),
  j: () => moveThroughRows(1),
  k: () => moveThroughRows(-1),
  p: togglePause,
  t: switchTheme,
};
let lastKey = "";

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, dialog")) return;
  const section = [...document.querySelectorAll("[data-go]")].find((link) => link.dataset.go === event.key);
  const action = lastKey === "g" ? section && (() => section.click()) : KEYS[event.key];
  lastKey = event.key;
  if (action) {
    event.preventDefault();
    action();
  }
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-post]");
  if (button) act(button);
});
byId("theme").addEventListener("click", switchTheme);
byId("show-keys").addEventListener("click", KEYS["?"]);
