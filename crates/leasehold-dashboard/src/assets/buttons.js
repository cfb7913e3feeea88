// The buttons that call the API: their questions, and what they say of the result.

import { all, around, byId, dialog } from "./dom.js";
import { refresh } from "./live.js";
import { readJson } from "./poll.js";

/** A second tap within this time belongs to the first, though not every browser says so. */
const DOUBLE_TAP_MS = 500;
/** Within this time, pressing a button again after no answer came is taken for the same wish. */
const SAME_WISH_MS = 60_000;

/** After this time without an answer, the buttons are free again. */
const PATIENCE_MS = 30_000;

/**
 * By route and body, the last request of which it is not known whether it was carried out.
 * @type {Map<string, {key: string, at: number}>}
 */
const unanswered = new Map();

/**
 * @param {string} text
 * @param {"succeeded" | "warning" | "failed"} tone
 */
function toast(text, tone) {
  const note = document.createElement("div");
  note.className = `toast s-${tone}`;
  note.textContent = text;
  note.addEventListener("click", () => note.remove());
  byId("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), tone === "succeeded" ? 4000 : 20_000);
}

/**
 * @param {string} question
 * @param {string | null} verb
 * @returns {Promise<boolean>}
 */
function confirmed(question, verb) {
  const box = dialog("confirm");
  byId("question").textContent = question;
  byId("proceed").textContent = verb;
  box.returnValue = "";
  box.showModal();
  return new Promise((resolve) => {
    box.onclose = () => resolve(box.returnValue === "yes");
  });
}

/**
 * A request's `Idempotency-Key`, with which the server makes only one run however often it gets a trigger.
 * @param {string} wish
 */
function keyFor(wish) {
  const earlier = unanswered.get(wish);
  if (earlier && Date.now() - earlier.at < SAME_WISH_MS) return earlier.key;
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * JSON is sent as it was typed, since parsing it would round long numbers. Any other text is a string.
 * @param {string} text
 */
function asJson(text) {
  if (text === "") return "null";
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}

/** @param {HTMLFormElement} form */
function messageIn(form) {
  const fields = new FormData(form);
  return `{"topic":${JSON.stringify(fields.get("topic"))},"value":${asJson(String(fields.get("value")))}}`;
}

/**
 * Only what the reader has changed is sent, since a field cannot hold the line breaks that a value may have.
 * @param {HTMLFormElement} form
 */
function paramsIn(form) {
  const fields = [...form.querySelectorAll("input")];
  const changed = fields.filter((field) => field.value !== field.defaultValue.replace(/[\r\n]/g, ""));
  return JSON.stringify({ params: Object.fromEntries(changed.map(({ name, value }) => [name, value])) });
}

/** @param {HTMLFormElement} form */
function bodyOf(form) {
  return form.classList.contains("params") ? paramsIn(form) : messageIn(form);
}

/**
 * @param {DOMStringMap} button
 * @param {string} body
 * @returns {Promise<boolean>} Whether the server has agreed.
 */
async function send({ post: route = "", done = "", results = "{}", opensJob }, body) {
  const wish = `${route} ${body}`;
  const key = keyFor(wish);
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const request = fetch(route, { method: "POST", headers, body, redirect: "manual", signal });
  const response = await request.catch(() => null);
  const reply = response && (await readJson(response));
  const isKnown = response && response.status < 500;
  // A refusal of the repeat says nothing of the first request, so only a success ends the doubt.
  if (response?.ok) unanswered.delete(wish);
  if (!isKnown) {
    unanswered.set(wish, { key, at: Date.now() });
    const cause = reply?.error?.message ?? "the server did not answer";
    toast(`This may or may not have been done: ${cause}`, "failed");
  } else if (response.ok) {
    const result = JSON.parse(results)[reply?.state ?? reply?.outcome];
    toast(result ?? done, result ? "warning" : "succeeded");
    if (opensJob !== undefined && reply?.id) location.assign(encodeURIComponent(reply.id));
  } else {
    toast(`Refused: ${reply?.error?.message ?? `status ${response.status}`}`, "failed");
  }
  return Boolean(response?.ok);
}

/**
 * The whole group is busy, since the result may put another button in this one's place, as Resume in that of Pause.
 * @param {HTMLElement} button
 * @param {HTMLElement} group
 */
async function act(button, group) {
  const { confirm, body = "{}" } = button.dataset;
  const form = group instanceof HTMLFormElement ? group : null;
  if (form?.reportValidity() === false) return;
  const place = all("button", group).indexOf(button);
  if (group.ariaBusy || (confirm && !(await confirmed(confirm, button.textContent)))) return;
  group.ariaBusy = "true";
  const doubleTap = new Promise((resolve) => setTimeout(resolve, DOUBLE_TAP_MS));
  const hadFocus = document.activeElement === button;
  if (await send(button.dataset, form ? bodyOf(form) : body)) form?.reset();
  await refresh();
  // An update that removes the focused element leaves the focus on the content as a whole.
  if (hadFocus && document.activeElement === byId("content")) all("button", group)[place]?.focus();
  await doubleTap;
  group.ariaBusy = null;
}

// No button takes the second click of a double click, wherever that lands, or the repeats of a key that is held.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !around(event, "button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && around(event, "button")) event.preventDefault();
});

document.addEventListener("click", (event) => {
  const button = around(event, "[data-post]");
  if (!button?.parentElement) return;
  // In a form, Enter clicks the button, which must not also load another page.
  event.preventDefault();
  act(button, button.parentElement);
});
