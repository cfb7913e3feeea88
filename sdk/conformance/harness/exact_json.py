"""JSON whose numbers keep all their digits, so that a change is never the harness's own."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

# Python refuses to make an `int` of more digits.
MOST_DIGITS = 4300


def loads(data: bytes) -> Any:
    return json.loads(data, parse_float=Decimal, parse_int=_integer)


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= MOST_DIGITS else Decimal(text)


def dumps(value: object) -> bytes:
    if isinstance(value, dict):
        return b"{%b}" % b",".join(dumps(key) + b":" + dumps(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(dumps, value))
    if isinstance(value, Decimal):
        return str(value).encode()
    text = json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
    # The replacement for a lone surrogate is also its escape in JSON.
    return text.encode("utf-8", "backslashreplace")
