"""Turns an annotation into its codec, once."""

import collections
import dataclasses
import functools
import types
import typing
from collections import abc
from enum import Enum, Flag
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from . import containers, pydantic_types
from .codec import Codec, expected
from .scalars import SCALARS, choice
from .untyped import ANY

_SEQUENCES: dict[Any, Any] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    collections.deque: collections.deque,
}
_MAPPINGS: dict[Any, Any] = {
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], dict),
    collections.OrderedDict: collections.OrderedDict,
}


def codec_for(annotation: Any) -> Codec:
    """Raises `TypeError` if values of that type cannot be stored."""
    try:
        hash(annotation)
    except TypeError:
        return _Compiler().compile(annotation, {})
    return _cached(annotation)


@functools.lru_cache(maxsize=4096)
def _cached(annotation: Any) -> Codec:
    return _Compiler().compile(annotation, {})


class _Compiler:
    def __init__(self) -> None:
        # The named types that have been begun, so that one which contains itself finds its own codec.
        self._begun: list[tuple[object, Codec]] = []

    def compile(self, annotation: Any, variables: dict[Any, Codec]) -> Codec:
        # A reference is left over only where an alias contains itself, as the usual one for JSON does.
        if annotation is Any or annotation is object or isinstance(annotation, typing.ForwardRef):
            return ANY
        if annotation is None or annotation is typing.NoReturn:
            return SCALARS[type(None)]
        if isinstance(annotation, TypeVar):
            return variables.get(annotation, ANY)
        if isinstance(annotation, typing.NewType):
            return self.compile(annotation.__supertype__, variables)
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated and any(map(pydantic_types.is_constraint, arguments[1:])):
            return pydantic_types.compile_codec(annotation)
        if origin is Annotated or getattr(origin, "_name", "") in (
            "Required",
            "NotRequired",
            "ReadOnly",
            "Final",
        ):
            return self.compile(arguments[0], variables)
        if origin is Literal:
            return choice(list(arguments))
        if origin is Union or origin is types.UnionType:
            members = [(a, self.compile(a, variables)) for a in arguments if a is not type(None)]
            codec = members[0][1] if len(members) == 1 else containers.union(members)
            return containers.optional(codec) if len(members) < len(arguments) else codec
        if pydantic_types.owns(origin):
            return pydantic_types.codec(annotation)
        if origin in SCALARS:
            return SCALARS[origin]
        parts = [self.compile(argument, variables) for argument in arguments if argument is not ...]
        if origin is tuple and arguments and arguments[-1] is not ...:
            return containers.fixed_tuple(parts, tuple)
        if origin is tuple or origin in _SEQUENCES:
            return containers.sequence(parts[0] if parts else ANY, _SEQUENCES.get(origin, tuple))
        if origin in _MAPPINGS:
            key, item = parts or (ANY, ANY)
            return containers.mapping(key, item, _MAPPINGS[origin])
        if origin is collections.Counter:
            return containers.mapping(parts[0] if parts else ANY, SCALARS[int], collections.Counter)
        return self._named(annotation, origin, parts)

    def _named(self, annotation: Any, origin: Any, parts: list[Codec]) -> Codec:
        # In `Tree[T]` within `Tree`, what `T` stands for decides whether this is the same type again.
        identity = (origin, parts)
        for begun, codec in self._begun:
            if begun == identity:
                return codec
        codec = Codec(ANY.encode, ANY.decode)
        self._begun.append((identity, codec))
        variables = dict(zip(getattr(origin, "__parameters__", ()), parts, strict=False))
        whole = self._define(annotation, origin, variables)
        codec.encode, codec.decode, codec.fields = whole.encode, whole.decode, whole.fields
        return codec

    def _define(self, annotation: Any, cls: Any, variables: dict[Any, Codec]) -> Codec:
        if type(cls).__name__ == "TypeAliasType":
            return self.compile(cls.__value__, variables)
        if isinstance(cls, type) and issubclass(cls, Enum):
            return _flags(cls) if issubclass(cls, Flag) else choice(list(cls))
        if isinstance(cls, type) and dataclasses.is_dataclass(cls):
            fields = [field for field in dataclasses.fields(cls) if field.init]
            required = {f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING}
            return containers.record(cls, self._fields(cls, [f.name for f in fields], variables), required)
        if hasattr(cls, "__required_keys__"):
            # `__required_keys__` is wrong where the annotations are strings.
            marks = {name: getattr(get_origin(hint), "_name", "") for name, hint in _hints(cls).items()}
            required = {n for n in cls.__required_keys__ if marks[n] != "NotRequired"}
            required |= {name for name, mark in marks.items() if mark == "Required"}
            return containers.record(dict, self._fields(cls, list(marks), variables), required)
        if isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields"):
            items = list(self._fields(cls, cls._fields, variables).values())
            return containers.fixed_tuple(items, lambda values: cls(*values))
        raise TypeError(
            f"{getattr(annotation, '__name__', annotation)} has no form in JSON: use plain data, "
            "a dataclass, a TypedDict or a Pydantic model"
        )

    def _fields(self, cls: type, names: list[str], variables: dict[Any, Codec]) -> dict[str, Codec]:
        hints, codecs = _hints(cls), {}
        for name in names:
            try:
                codecs[name] = self.compile(hints.get(name, Any), variables)
            except TypeError as error:
                raise TypeError(f"{cls.__name__}.{name}: {error}") from None
        return codecs


def _flags(cls: type[Flag]) -> Codec:
    def encode(value: Any) -> Any:
        if not isinstance(value, cls):
            raise expected(f"a {cls.__name__}", value)
        return value.value

    return Codec(encode, lambda value: cls(SCALARS[int].decode(value)))


def _hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise unresolved(cls.__name__, error) from None


def unresolved(owner: str, error: NameError) -> TypeError:
    return TypeError(
        f"an annotation of {owner} cannot be read ({error}): define or import that type at the top level "
        "of the module, and not under TYPE_CHECKING"
    )
