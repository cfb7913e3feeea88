"""Codecs that are put together from others."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from .codec import Codec, Convert, Misfit, expected
from .text import dumps, loads


def convert_items(convert: Convert, items: Any) -> list[Any]:
    converted: list[Any] = []
    try:
        for item in items:
            converted.append(convert(item))
    except Misfit as misfit:
        raise misfit.within(len(converted)) from None
    return converted


def convert_entries(convert_key: Convert, convert: Convert, entries: Mapping[Any, Any]) -> dict[Any, Any]:
    converted = {}
    for key, item in entries.items():
        try:
            converted[convert_key(key)] = convert(item)
        except Misfit as misfit:
            raise misfit.within(key) from None
    if len(converted) < len(entries):
        raise Misfit("two of its keys are the same in JSON, as 1 and '1' are: use keys of one type")
    return converted


def sequence(item: Codec, build: Callable[[list[Any]], Any]) -> Codec:
    def encode(value: Any) -> Any:
        if not isinstance(value, Collection) or isinstance(value, str | bytes | Mapping):
            raise expected("a list", value)
        return convert_items(item.encode, value)

    def decode(value: Any) -> Any:
        if not isinstance(value, list):
            raise expected("a list", value)
        return build(convert_items(item.decode, value))

    return Codec(encode, decode)


def fixed_tuple(items: list[Codec], build: Callable[[list[Any]], Any]) -> Codec:
    def paired(value: Any) -> Any:
        if not isinstance(value, list | tuple) or len(value) != len(items):
            raise expected(f"a list of {len(items)}", value)
        return zip(items, value, strict=True)

    return Codec(
        lambda value: convert_items(lambda pair: pair[0].encode(pair[1]), paired(value)),
        lambda value: build(convert_items(lambda pair: pair[0].decode(pair[1]), paired(value))),
    )


def key_text(stored: Any) -> str:
    """JSON has only strings as keys, so a number is written as one."""
    if isinstance(stored, list | dict):
        raise expected("a key that is a string or a number", stored)
    return stored if isinstance(stored, str) else dumps(stored).decode()


def mapping(key: Codec, item: Codec, build: Callable[[dict[Any, Any]], Any]) -> Codec:
    def decode_key(text: str) -> Any:
        try:
            return key.decode(text)
        except Misfit as misfit:
            try:
                return key.decode(loads(text.encode()))
            except ValueError:
                raise misfit from None

    def encode(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise expected("a dict", value)
        return convert_entries(lambda name: key_text(key.encode(name)), item.encode, value)

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            raise expected("an object", value)
        return build(convert_entries(decode_key, item.decode, value))

    return Codec(encode, decode)


def record(cls: type, fields: dict[str, Codec], required: Collection[str]) -> Codec:
    """The codec of a dataclass, or with `dict` of a TypedDict. It ignores fields that it does not know."""

    def convert(value: Mapping[str, Any], is_encoding: bool) -> dict[str, Any]:
        converted = {}
        for name, codec in fields.items():
            if name in value:
                try:
                    converted[name] = (codec.encode if is_encoding else codec.decode)(value[name])
                except Misfit as misfit:
                    raise misfit.within(name) from None
            elif name in required:
                raise Misfit("it is missing").within(name)
        return converted

    def encode(value: Any) -> Any:
        if not isinstance(value, cls):
            raise expected(f"an instance of {cls.__name__}", value)
        return convert(value if isinstance(value, dict) else {n: getattr(value, n) for n in fields}, True)

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            raise expected("an object", value)
        try:
            return cls(**convert(value, False))
        except (ValueError, TypeError, AssertionError) as error:
            raise Misfit(f"{cls.__name__} refuses it: {error}") from error

    return Codec(encode, decode, frozenset(fields))


def optional(inner: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else inner.encode(value),
        lambda value: None if value is None else inner.decode(value),
    )


def union(members: list[tuple[Any, Codec]]) -> Codec:
    def first_fit(converts: list[Convert], value: Any) -> Any:
        misfits = []
        for convert in converts:
            try:
                return convert(value)
            except Misfit as misfit:
                misfits.append(str(misfit))
        raise Misfit("it fits no member of its union: " + "; ".join(misfits))

    def encode(value: Any) -> Any:
        # A value's own class goes before its base, which would drop fields.
        ranked = sorted(members, key=lambda member: member[0] is not type(value))
        return first_fit([codec.encode for _, codec in ranked], value)

    def decode(value: Any) -> Any:
        def distance(member: tuple[Any, Codec]) -> int:
            annotation, codec = member
            if isinstance(value, dict):
                return len(codec.fields.symmetric_difference(value))
            if isinstance(value, str):
                # Any string fits `str`, so a UUID or a time must be tried before it.
                return annotation is str
            return annotation is not type(value)

        return first_fit([codec.decode for _, codec in sorted(members, key=distance)], value)

    return Codec(encode, decode)
