// Changes a part of the page into a newer copy of it, touching only what differs, so that focus,
// scroll positions, the selection, typed text and opened sections all stay.

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element && (node.id || node.getAttribute("data-key"))) || "";

/** @param {string} name An attribute that the reader sets, and the server does not. */
const isReaders = (name) => name === "open" || name === "aria-busy";

/** @param {Node} node */
function holdsSelection(node) {
  const selection = getSelection();
  return (
    selection?.isCollapsed === false && (node.contains(selection.anchorNode) || node.contains(selection.focusNode))
  );
}

/**
 * A row that has left its list stays, dimmed, for as long as the reader is using it.
 * @param {Node} node
 */
function lingers(node) {
  if (!(node instanceof HTMLTableRowElement)) return false;
  const inUse = node.contains(document.activeElement) || holdsSelection(node);
  if (inUse) node.classList.add("gone");
  return inUse;
}

/**
 * @param {Node} node
 * @param {Node} next
 */
function morphNode(node, next) {
  if (!(node instanceof Element && next instanceof Element)) {
    if (node.nodeValue !== next.nodeValue && !holdsSelection(node)) node.nodeValue = next.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(next)) return;
  for (const { name } of [...node.attributes]) {
    if (!next.hasAttribute(name) && !isReaders(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value && !isReaders(name)) node.setAttribute(name, value);
  }
  morphChildren(node, next);
}

/**
 * @param {Node} parent
 * @param {Node} next
 */
export function morphChildren(parent, next) {
  const wanted = [...next.childNodes];
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string, ChildNode>} */
  const keyed = new Map();
  /** @type {ChildNode[]} */
  const plain = [];
  for (const child of [...parent.childNodes]) {
    const key = keyOf(child);
    if (!key) plain.push(child);
    else if (keys.has(key)) keyed.set(key, child);
    else if (!lingers(child)) child.remove();
  }
  const matches = wanted.map((child) => {
    if (keyOf(child)) return keyed.get(keyOf(child));
    const place = plain.findIndex((old) => old.nodeName === child.nodeName);
    return place < 0 ? undefined : plain.splice(place, 1)[0];
  });
  for (const child of plain) child.remove();

  const matched = new Set(matches);
  let cursor = parent.firstChild;
  wanted.forEach((child, place) => {
    while (cursor && !matched.has(cursor)) cursor = cursor.nextSibling;
    const old = matches[place];
    if (old && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old ?? child, cursor);
    if (old) morphNode(old, child);
  });
}
