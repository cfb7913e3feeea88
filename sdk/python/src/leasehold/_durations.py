"""Durations and times, as the server writes them."""

import math
import re
from datetime import datetime, timedelta

Duration = str | float | timedelta

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"\d+(?:\.\d+)?"
_PART = re.compile(rf"({_NUMBER})\s*(ms|[dhms])\s*")
_WHOLE = re.compile(rf"(?:{_PART.pattern})+")


def milliseconds(duration: Duration) -> int:
    """Reads a `timedelta`, a number of seconds, or text such as `1h30m`."""
    total = math.nan
    if isinstance(duration, timedelta):
        total = duration.total_seconds() * 1000
    elif isinstance(duration, str):
        if re.fullmatch(_NUMBER, duration.strip()):
            total = float(duration) * 1000
        elif _WHOLE.fullmatch(duration.strip()):
            total = sum(float(number) * _MILLISECONDS[unit] for number, unit in _PART.findall(duration))
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        total = duration * 1000
    if not math.isfinite(total):
        raise ValueError(f"{duration!r} is no duration: give a timedelta, seconds, or text like '1h30m'")
    # A time until some instant is negative once that has passed, and then there is nothing to wait for.
    return max(0, math.ceil(round(total, 3)))


def duration_text(duration: Duration) -> str:
    return f"{milliseconds(duration)}ms"


def time_text(time: datetime | str) -> str:
    if isinstance(time, str):
        return time
    if time.utcoffset() is None:
        raise ValueError(f"the time {time} has no zone: give it a `tzinfo`, or call `.astimezone()`")
    return time.isoformat()
