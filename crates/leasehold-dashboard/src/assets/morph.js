// Changes a part of the page into a newer copy of it, touching only what differs, so that focus,
// scroll positions, the selection, typed text and opened sections all stay.

const keyOf = (node) => node.id || node.dataset?.key;

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && (node.contains(selection.anchorNode) || node.contains(selection.focusNode));
}

// A row that has left its list stays, dimmed, for as long as the reader is using it.
function lingers(node) {
  const inUse = node.nodeName === "TR" && (node.contains(document.activeElement) || holdsSelection(node));
  if (inUse) node.classList.add("gone");
  return inUse;
}

function morphNode(node, next) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== next.data && !holdsSelection(node)) node.data = next.data;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(next)) return;
  const isReaders = (name) => name === "open" || name === "aria-busy";
  for (const { name } of [...node.attributes]) {
    if (!next.hasAttribute(name) && !isReaders(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value && !isReaders(name)) node.setAttribute(name, value);
  }
  morphChildren(node, next);
}

export function morphChildren(parent, next) {
  const wanted = [...next.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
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
  plain.forEach((child) => child.remove());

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
