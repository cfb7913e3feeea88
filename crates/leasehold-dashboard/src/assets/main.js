// Starts the other scripts, and looks after the forms and the first view of a drawing.

import "./buttons.js";
import "./keys.js";
import { all, around, prefix } from "./dom.js";

// A window that is paused or hidden asks the server nothing, so it would go on showing what it has.
const signOuts = new BroadcastChannel(`leasehold-sign-out${prefix}`);
signOuts.addEventListener("message", () => location.reload());

/** @param {HTMLFormElement} form */
async function signOut(form) {
  // The others must not load themselves anew before the cookie is gone.
  await fetch(form.action, { method: "POST", redirect: "manual" }).catch(() => null);
  signOuts.postMessage(null);
  form.submit();
}

/**
 * A name may have spaces around it, and a link to one keeps them. Those that are typed or pasted are a slip.
 * @param {HTMLFormElement} form
 */
function trimFields(form) {
  for (const field of form.querySelectorAll("input")) {
    if (field.value !== field.defaultValue) field.value = field.value.trim();
  }
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (around(event, "form"));
  trimFields(form);
  if (form.matches("#sign-out")) {
    event.preventDefault();
    signOut(form);
  }
});

// Only the drawing scrolls, and not the page around it.
for (const step of all("[data-opening]")) {
  const drawing = /** @type {Element} */ (step.closest(".scroll"));
  const [inner, outer] = [step.getBoundingClientRect(), drawing.getBoundingClientRect()];
  if (inner.right > outer.right) drawing.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
  if (inner.bottom > outer.bottom) drawing.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
}
