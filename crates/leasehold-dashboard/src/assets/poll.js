// Asking the server again and again, with at most one request under way.

const PATIENCE_MS = 20_000;
const MOST_PATIENCE_MS = 120_000;
const RETRY_MS = 1000;

/**
 * @template Reply
 * @typedef {object} Subject
 * @property {() => string} address It is asked anew for each request.
 * @property {(reply: Reply) => number | null} take Returns the milliseconds until the next request, if there is one.
 * @property {(refusal: string | undefined) => void} [fail] It has the server's words, if any came.
 */

/**
 * @param {Response} response
 * @returns {Promise<any>} Its JSON, or null.
 */
export function readJson(response) {
  // If a login has ended, here or at a proxy, loading the page asks for a new one.
  if (response.status === 401 || response.type === "opaqueredirect") location.reload();
  return response.json().catch(() => null);
}

/**
 * Asks at once, and goes on until it is stopped, whatever fails.
 * @template Reply
 * @param {Subject<Reply>} subject
 * @returns {() => void} What stops it.
 */
export function poll({ address, take, fail }) {
  const stopper = new AbortController();
  let patience = PATIENCE_MS;
  let timer = 0;

  async function ask() {
    const timeout = AbortSignal.timeout(patience);
    const signal = AbortSignal.any([stopper.signal, timeout]);
    const response = await fetch(address(), { signal, redirect: "manual" }).catch(() => null);
    const reply = response && (await readJson(response));
    if (stopper.signal.aborted) return;
    // A page that is only slow must get through in the end.
    if (timeout.aborted) patience = Math.min(2 * patience, MOST_PATIENCE_MS);
    const isAnswered = response?.ok && reply;
    if (!isAnswered) fail?.(reply?.error?.message);
    const rest = isAnswered ? take(reply) : RETRY_MS * (0.5 + Math.random());
    if (rest !== null) timer = setTimeout(ask, rest);
  }

  ask();
  return () => {
    stopper.abort();
    clearTimeout(timer);
  };
}
