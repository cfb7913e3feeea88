// Finding the parts of the page.

/**
 * The elements that a selector finds.
 * @param {string} selector
 * @param {ParentNode} root
 */
export const all = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

/**
 * An element of the frame, which every page has.
 * @param {string} id
 */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const dialog = (id) => /** @type {HTMLDialogElement} */ (byId(id));

/**
 * The nearest element at or around an event's target that a selector matches.
 * @param {Event} event
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
export const around = ({ target }, selector) => (target instanceof Element ? target.closest(selector) : null);

/** The path under which a proxy shows the server. */
export const prefix = document.documentElement.dataset.prefix;
