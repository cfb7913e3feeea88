"""W3C trace context, to and from OpenTelemetry if that is installed."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ._client.settings import Hosting

# A later version may have more fields, and begins with these.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
_NO_SPAN = "00-0-0-0"

# That of the attempt to which the running code belongs.
_inherited: ContextVar[str | None] = ContextVar("leasehold_traceparent", default=None)


def traceparent() -> str | None:
    """What a submit sends from here. A host's variable is its worker's, and says nothing of any task."""
    found = _of_current_span() or _inherited.get()
    if found is None and Hosting.connection is None:
        found = _checked(os.environ.get("TRACEPARENT"))
    return found


@contextlib.contextmanager
def within(parent: str | None) -> Iterator[None]:
    """Makes an attempt's span the current one, in place of any other attempt's."""
    parent = _checked(parent)
    with contextlib.ExitStack() as stack:
        if parent != _inherited.get():
            stack.callback(_inherited.reset, _inherited.set(parent))
            if (attach := _load()) is not None:
                stack.callback(attach(parent or _NO_SPAN))
        yield


def for_step(parent: str | None) -> contextlib.AbstractContextManager[None]:
    """A thread of the user's own lacks the attempt's span. It may have one of its own, which then stays."""
    inherited = _inherited.get()
    if inherited == parent or (inherited is None and _of_current_span()):
        return contextlib.nullcontext()
    return within(parent)


@functools.cache
def _load() -> Callable[[str], Callable[[], None]] | None:
    """Imports OpenTelemetry. What it gives makes a `traceparent` current, and gives the way to undo that."""
    try:
        from opentelemetry import context, trace
    except Exception:  # noqa: BLE001
        # A broken installation, which raises anything, must not fail tasks that do not use it.
        return None

    def attach(parent: str) -> Callable[[], None]:
        trace_id, span_id, flags = (int(field, 16) for field in parent.split("-")[1:])
        remote = trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=trace.TraceFlags(flags))
        token = context.attach(trace.set_span_in_context(trace.NonRecordingSpan(remote)))
        return functools.partial(context.detach, token)

    return attach


def _of_current_span() -> str | None:
    # A program that has not imported it has no span. Another thread may be halfway through the import.
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None:
        return None
    span = get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else None


def _checked(text: str | None) -> str | None:
    match = _TRACEPARENT.fullmatch(text.strip()) if text else None
    return "-".join(("00", *match.groups())) if match else None
