// Keeps the page in step with the server, and says so when it is not.

import { all, byId, prefix } from "./dom.js";
import { followLog } from "./log.js";
import { morphChildren } from "./morph.js";
import { poll } from "./poll.js";

/** @typedef {{ edition: string, title: string, html: string | null, digest: string, rest: number }} Update */

const main = byId("content");
const lamp = byId("live");
const outage = byId("outage");
const LAMP_TEXTS = { connecting: "Connecting", live: "Live", paused: "Paused", lost: "Reconnecting" };
const FULL_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const CLOCK_TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

let stop = () => {};
let paused = false;
let pressed = false;
/** The digest of the content that is shown. */
let seen = "";
/** @type {(() => void) | null} */
let heldBack = null;
/** @type {(() => void)[]} What waits until the page has the newest state, or cannot get it. */
const waiting = [];

/** @param {keyof typeof LAMP_TEXTS} state */
function show(state, trouble = "") {
  lamp.dataset.state = state;
  all("span", lamp)[0].textContent = LAMP_TEXTS[state];
  if (outage.textContent !== trouble) outage.textContent = trouble;
}

/**
 * Fills in what only the browser knows: the reader's time zone, and the address that reaches the server.
 * @param {ParentNode} root
 */
function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const { local } = time.dataset;
    if (local) time.textContent = (local === "clock" ? CLOCK_TIME : FULL_TIME).format(new Date(time.dateTime));
  }
  for (const origin of all("[data-origin]", root)) origin.textContent = location.origin + prefix;
}

/** @param {Update} update */
function draw({ html, title, digest }) {
  if (html === null) return;
  const template = document.createElement("template");
  template.innerHTML = html;
  localize(template.content);
  const hadFocus = main.contains(document.activeElement);
  morphChildren(main, template.content);
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  document.title = title;
  seen = digest;
}

function stopWaiting() {
  for (const resolve of waiting.splice(0)) resolve();
}

const isLive = () => !paused && !document.hidden;

/** @param {Update} update */
function take(update) {
  if (update.edition !== document.documentElement.dataset.edition) {
    location.reload();
    return null;
  }
  show(isLive() ? "live" : "paused");
  // Nothing moves between the press of a button and its release.
  heldBack = () => {
    draw(update);
    followLog(isLive());
    stopWaiting();
  };
  if (!pressed) letThrough();
  return isLive() ? update.rest : null;
}

function letThrough() {
  heldBack?.();
  heldBack = null;
}

/** @param {string | undefined} refusal */
function fail(refusal) {
  const unreachable = "The server is out of reach, so this page may be out of date. Trying again…";
  show("lost", refusal ? `This page may be out of date: ${refusal}` : unreachable);
  stopWaiting();
}

/**
 * Brings the newest state at once, even to a page that is paused.
 * @returns {Promise<void>}
 */
export function refresh() {
  stop();
  heldBack = null;
  const page = encodeURIComponent(location.pathname + location.search);
  // The first answer must come at once. After it, only the one window that has the focus may hold a connection.
  const wait = () => (lamp.dataset.state === "live" && waiting.length === 0 && document.hasFocus() ? "&wait=1" : "");
  const answered = new Promise((resolve) => waiting.push(() => resolve(undefined)));
  stop = poll({ address: () => `${prefix}/ui/updates?page=${page}&seen=${seen}${wait()}`, take, fail });
  return answered;
}

function startOrStop() {
  if (isLive()) {
    show("connecting");
    refresh();
  } else {
    stop();
    heldBack = null;
    followLog(false);
    show("paused");
    stopWaiting();
  }
}

export function togglePause() {
  paused = !paused;
  startOrStop();
}

function release() {
  // The click comes after the release, and must still find its target.
  setTimeout(() => {
    pressed = false;
    letThrough();
  });
}

main.addEventListener("pointerdown", (event) => {
  pressed = event.button === 0;
});
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, release);
lamp.addEventListener("click", togglePause);
document.addEventListener("visibilitychange", startOrStop);
addEventListener("blur", () => {
  if (isLive()) refresh();
});
localize(main);
startOrStop();
