// A stream of server-sent events that comes back by itself, whatever ended it.

// The server sends something at least every five seconds.
const SILENCE_MS = 15_000;
const RETRY_MS = 1000;

// `address` is asked anew for each connection. Returns the function that ends the stream for good.
export function follow(address, handlers, onLost = () => {}) {
  let source, timer;
  const stop = () => {
    clearTimeout(timer);
    source.close();
  };
  const lost = () => {
    stop();
    timer = setTimeout(connect, RETRY_MS * (0.5 + Math.random()));
    onLost();
  };
  const expectMore = () => {
    clearTimeout(timer);
    timer = setTimeout(lost, SILENCE_MS);
  };
  function connect() {
    source = new EventSource(address());
    source.onerror = lost;
    for (const [name, handle] of Object.entries({ beat() {}, ...handlers })) {
      source.addEventListener(name, (event) => {
        expectMore();
        handle(JSON.parse(event.data));
      });
    }
    expectMore();
  }
  connect();
  return stop;
}
