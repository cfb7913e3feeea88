// Keeps the page in step with the server, and says so when it is not.

import { followLog } from "./log.js";
import { morphChildren } from "./morph.js";
import { follow } from "./stream.js";

const main = document.querySelector("main");
const lamp = document.getElementById("live");
const outage = document.getElementById("outage");
const LAMP_TEXTS = { connecting: "Connecting", live: "Live", paused: "Paused", lost: "Reconnecting" };
const TIME_FORMATS = {
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }),
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "short" }),
};

let stop = () => {};
let paused = false;
let pressed = false;
let heldBack = null;

function show(state, trouble = "") {
  lamp.dataset.state = state;
  lamp.lastElementChild.textContent = LAMP_TEXTS[state];
  if (outage.textContent !== trouble) outage.textContent = trouble;
}

function useLocalTime(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    time.textContent = TIME_FORMATS[time.dataset.local].format(new Date(time.dateTime));
  }
}

function update(page) {
  // Nothing moves between the press of a button and its release.
  heldBack = pressed ? page : null;
  if (pressed) return;
  const template = document.createElement("template");
  template.innerHTML = page.html;
  useLocalTime(template.content);
  const hadFocus = main.contains(document.activeElement);
  morphChildren(main, template.content);
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  document.title = page.title;
  followLog(true);
}

async function onLost() {
  show("lost", "The server is out of reach, so this page may be out of date. Trying again…");
  // A stream does not say why it was refused. If a login has ended, loading the page asks for a new one.
  const reply = await fetch(location.href, { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (reply?.status === 401 || reply?.type === "opaqueredirect") location.reload();
}

// Starts over, which brings the newest state at once.
export function refresh() {
  stop();
  const live = !paused && !document.hidden;
  followLog(live);
  if (!live) return show("paused");
  if (lamp.dataset.state === "paused") show("connecting");
  const { prefix } = document.documentElement.dataset;
  const address = () => `${prefix}/ui/events?page=${encodeURIComponent(location.pathname + location.search)}`;
  const page = (page) => {
    if (page.version !== document.documentElement.dataset.version) return location.reload();
    show("live");
    update(page);
  };
  const trouble = (message) => show("lost", `This page may be out of date: ${message}`);
  stop = follow(address, { page, trouble }, onLost);
}

export function togglePause() {
  paused = !paused;
  refresh();
}

function release() {
  // The click comes after the release, and must still find its target.
  setTimeout(() => {
    pressed = false;
    if (heldBack) update(heldBack);
  });
}

main.addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, release);
lamp.addEventListener("click", togglePause);
document.addEventListener("visibilitychange", refresh);
useLocalTime(main);
refresh();
