/** The socket between a host and its worker. docs/hosts.md describes the frames. */

import { writeSync } from "node:fs";
import { Socket } from "node:net";
import { hasCode } from "../errors.js";

const LENGTH_BYTES = 4;
const NEWLINE = 10;
const BUFFER_BYTES = 256 << 10;
/** After handlers have had the thread for this long, what they have finished is sent before others start. */
const TURN_MS = 5;

/** Where an attempt sends its frames. */
export interface Port {
  send(head: string, body?: string | Uint8Array): void;
  /** Sends now what would go at the end of this tick, in case the handler goes on to block the thread. */
  flush(): void;
}

/**
 * Gathers the frames of one tick into one write. Writes block, as those to a piped stdout do, so a handler
 * that prints in a tight loop is slowed down instead of filling the memory.
 */
export class FrameWriter implements Port {
  readonly #descriptor: number;
  readonly #buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  readonly #nap = new Int32Array(new SharedArrayBuffer(4));
  #used = 0;

  constructor(descriptor: number) {
    this.#descriptor = descriptor;
  }

  send(head: string, body: string | Uint8Array = ""): void {
    // UTF-8 takes at most three bytes for each unit of a string.
    const most = LENGTH_BYTES + 3 * (head.length + body.length) + 1;
    if (this.#used + most > BUFFER_BYTES) this.flush();
    if (most > BUFFER_BYTES) {
      const frame = Buffer.allocUnsafe(LENGTH_BYTES + Buffer.byteLength(head) + 1 + Buffer.byteLength(body));
      this.#write(frame, putFrame(frame, 0, head, body));
      return;
    }
    if (this.#used === 0) process.nextTick(this.flush);
    this.#used = putFrame(this.#buffer, this.#used, head, body);
  }

  readonly flush = (): void => {
    const used = this.#used;
    this.#used = 0;
    this.#write(this.#buffer, used);
  };

  #write(bytes: Buffer, end: number): void {
    for (let written = 0; written < end; ) {
      try {
        written += writeSync(this.#descriptor, bytes, written, end - written);
      } catch (error) {
        // Any other failure means that the worker is gone, which the reader finds out too.
        if (!hasCode(error, "EAGAIN")) return;
        Atomics.wait(this.#nap, 0, 0, 0.2);
      }
    }
  }
}

function putFrame(buffer: Buffer, start: number, head: string, body: string | Uint8Array): number {
  let end = start + LENGTH_BYTES;
  if (typeof body === "string") {
    end += buffer.write(`${head}\n${body}`, end);
  } else {
    end += buffer.write(`${head}\n`, end);
    buffer.set(body, end);
    end += body.length;
  }
  buffer.writeUInt32BE(end - start - LENGTH_BYTES, start);
  return end;
}

/** Gets a frame's head, and its body as a range of `bytes`. It says whether the next must wait for a turn. */
export type OnFrame = (head: string, bytes: Buffer, start: number, end: number) => boolean;

export function readFrames(descriptor: number, onFrame: OnFrame, onClose: () => void): void {
  const socket = new Socket({ fd: descriptor, readable: true, writable: false });
  // Chunks are joined only when a whole frame is in, so that a large one is copied once.
  let chunks: Buffer[] = [];
  let [held, wanted, isYielding] = [0, LENGTH_BYTES, false];

  const deliver = (): void => {
    isYielding = false;
    if (held < wanted) return;
    const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks, held);
    const began = performance.now();
    let at = 0;
    for (wanted = LENGTH_BYTES; held - at >= LENGTH_BYTES && !isYielding; ) {
      const end = at + LENGTH_BYTES + bytes.readUInt32BE(at);
      if (end > held) {
        wanted = end - at;
        break;
      }
      const newline = bytes.indexOf(NEWLINE, at + LENGTH_BYTES);
      const needsTurn = onFrame(bytes.toString("utf8", at + LENGTH_BYTES, newline), bytes, newline + 1, end);
      at = end;
      isYielding = at < held && (needsTurn || performance.now() - began > TURN_MS);
    }
    chunks = at < held ? [bytes.subarray(at)] : [];
    held -= at;
    // Attempts end in the next turn of the event loop, so this goes on in the one after.
    if (isYielding) setImmediate(() => setImmediate(deliver));
  };

  socket.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    held += chunk.length;
    if (!isYielding) deliver();
  });
  socket.on("error", onClose);
  socket.on("end", onClose);
}
