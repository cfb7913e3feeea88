/**
 * W3C trace context, to and from OpenTelemetry if the program has set that up.
 *
 * Nothing of it is imported at run time. All copies of `@opentelemetry/api` 1.x in a process find the context
 * manager and the active span under two registered symbols, and so does this. That also works in a bundle,
 * and where this package could not resolve the program's copy.
 */

import type { ContextManager, Span, SpanContext } from "@opentelemetry/api";
import { isHost, scopes } from "./host/scope.js";

const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
/** A later version may have more fields, and begins with these. */
const TRACEPARENT =
  /^(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?$/;

/** Calls `submit` with the `traceparent` that a submit sends from here. */
export function traced<T>(submit: (traceparent: string | undefined) => T): T {
  const own = ofActiveSpan();
  if (own) return submit(own);
  // A host's variable is its worker's, and says nothing of any task.
  const text = scopes.getStore()?.attempt?.traceparent ?? (isHost() ? undefined : process.env.TRACEPARENT);
  const inherited = parse(text);
  if (!inherited) return submit(undefined);
  // Instrumentation of HTTP replaces the header with that of its own span, which is thus in the same trace.
  return within({ traceparent: text }, () => submit(format(inherited)));
}

/** Runs `work` with the source's span as the active one. Without OpenTelemetry the source is not read. */
export function within<T>(source: { readonly traceparent: string | undefined }, work: () => T): T {
  const manager = contextManager();
  if (!manager) return work();
  const parent = parse(source.traceparent);
  if (parent) return manager.with(manager.active().setValue(SPAN, remoteSpan(parent)), work);
  // In a host, a span that is active here is another attempt's.
  return isHost() ? manager.with(manager.active().deleteValue(SPAN), work) : work();
}

function contextManager(): ContextManager | undefined {
  return (globalThis as { [API]?: { context?: ContextManager } })[API]?.context;
}

function ofActiveSpan(): string | undefined {
  const span = contextManager()?.active().getValue(SPAN) as Span | undefined;
  const text = span && format(span.spanContext());
  return text && TRACEPARENT.test(text) ? text : undefined;
}

function parse(text: string | undefined): SpanContext | undefined {
  const [, traceId, spanId, flags] = (text && TRACEPARENT.exec(text.trim())) || [];
  if (!traceId || !spanId || !flags) return undefined;
  return { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
}

function format({ traceId, spanId, traceFlags }: SpanContext): string {
  return `00-${traceId}-${spanId}-${(traceFlags & 0xff).toString(16).padStart(2, "0")}`.toLowerCase();
}

/** A span of another process, which can be a parent and records nothing. */
function remoteSpan(context: SpanContext): Span {
  const itself = (): Span => span;
  const span: Span = {
    spanContext: () => context,
    isRecording: () => false,
    setAttribute: itself,
    setAttributes: itself,
    addEvent: itself,
    addLink: itself,
    addLinks: itself,
    setStatus: itself,
    updateName: itself,
    recordException() {},
    end() {},
  };
  return span;
}
