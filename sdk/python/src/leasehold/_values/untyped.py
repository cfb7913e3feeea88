"""Codecs for values that have no annotation."""

import dataclasses
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

from . import pydantic_types
from .codec import Codec, Convert, Misfit, expected
from .containers import convert_entries, convert_items, key_text
from .scalars import SCALARS
from .text import LongNumber, Verbatim

_ATOMS = frozenset({str, int, bool, type(None)})
_TAG = "$python"
_TAGGED = {cls.__name__: codec for cls, codec in SCALARS.items()}


def _encoder(encode_key: Convert, encode_other: Convert) -> Convert:
    def encode(value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if isinstance(value, dict):
            return convert_entries(encode_key, encode, value)
        if isinstance(value, list | tuple):
            return convert_items(encode, value)
        if isinstance(value, LongNumber):
            return Verbatim(value.text)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise expected("a finite number", value)
            return value
        return encode_other(value)

    return encode


def _encode_by_class(value: Any) -> Any:
    if isinstance(value, Enum):
        return _encode_any(value.value)
    for cls, codec in SCALARS.items():
        if isinstance(value, cls):
            return codec.encode(value)
    if pydantic_types.owns(value.__class__):
        return pydantic_types.codec(value.__class__).encode(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _encode_any({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, set | frozenset):
        return convert_items(_encode_any, value)
    if isinstance(value, Mapping):
        return _encode_any(dict(value))
    raise Misfit(f"a {type(value).__name__} has no form in JSON: use plain data, a dataclass or a model")


def _refuse_unannotated(value: Any) -> Any:
    raise Misfit(
        f"this {type(value).__name__} would come back as plain JSON: "
        "give the step a function whose return type is annotated"
    )


_encode_any: Convert = _encoder(
    lambda key: key if type(key) is str else key_text(_encode_any(key)), _encode_by_class
)
_encode_plain = _encoder(
    lambda key: key if type(key) is str else _refuse_unannotated(key), _refuse_unannotated
)


def _encode_step(value: Any) -> Any:
    if not isinstance(value, str | int | float | None):
        for cls, codec in SCALARS.items():
            if isinstance(value, cls):
                return {_TAG: cls.__name__, "value": codec.encode(value)}
    stored = _encode_plain(value)
    return {_TAG: "json", "value": stored} if isinstance(stored, dict) and _TAG in stored else stored


def _decode_step(stored: Any) -> Any:
    if not isinstance(stored, dict) or _TAG not in stored:
        return stored
    return _TAGGED.get(stored[_TAG], ANY).decode(stored.get("value"))


# It takes whatever has a form in JSON, and gives back that form.
ANY = Codec(_encode_any, lambda value: value)

# A step must give the same in every attempt, so this takes only what comes back as it was. A lone time or
# UUID is stored with its type, since `datetime.now` and `uuid4` are usual steps that nobody can annotate.
UNANNOTATED_STEP = Codec(_encode_step, _decode_step)
