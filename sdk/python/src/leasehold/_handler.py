"""A user's function as a handler: how its arguments become a task's input, and come back."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from ._attempt import Attempt
from ._context import Context
from ._sync_context import SyncContext
from ._values import functions
from ._values.codec import Codec, Misfit, expected
from ._values.compile import codec_for
from ._values.containers import record
from ._values.functions import EMPTY

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Shape(NamedTuple):
    takes_context: bool
    # The parameters but the context, and the codec of each.
    signature: inspect.Signature
    parameters: dict[str, Codec]
    # Between `Arguments` and the task's input.
    input: Codec
    output: Codec


class Handler:
    def __init__(self, function: Callable[..., Any], kind: str) -> None:
        self.function = function
        self.kind = kind
        self.is_async = functions.is_async(function)
        self.input_name = f"the input of {kind}"
        self.output_name = f"the result of {kind}"

    @cached_property
    def shape(self) -> Shape:
        """Read at the first use, by which time the types that are defined further down exist."""
        try:
            return self._read_shape()
        except TypeError as error:
            raise TypeError(f"the handler {self.kind}: {error}") from None

    def call(self, attempt: Attempt, input: bytes | bytearray) -> Any:
        shape = self.shape
        args, kwargs = shape.input.load(input, self.input_name, "bad_input")
        if shape.takes_context:
            return self.function(Context(attempt) if self.is_async else SyncContext(attempt), *args, **kwargs)
        return self.function(*args, **kwargs)

    def dump_output(self, value: object) -> bytes:
        return self.shape.output.dump(value, self.output_name, "bad_output")

    def _read_shape(self) -> Shape:
        function = self.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it is a generator: return a list, or pass values to `ctx.emit`")
        parameters = list(functions.signature(function).parameters.values())
        takes_context = bool(parameters) and self._is_context(parameters[0])
        parameters, codecs = parameters[takes_context:], {}
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"it takes {parameter}: name each parameter, or take a list or a dict")
            if self._is_context(parameter):
                raise TypeError("the context must be its first parameter")
            codecs[parameter.name] = codec_for(functions.resolve(parameter.annotation, function))
        signature = inspect.Signature(parameters)
        input = _one(signature, *codecs.values()) if len(codecs) == 1 else _several(signature, codecs)
        return Shape(takes_context, signature, codecs, input, codec_for(functions.returned(function)))

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        annotation = functions.resolve(parameter.annotation, self.function)
        if annotation is Context and not self.is_async:
            raise TypeError("it is a plain `def`, so annotate its context as `leasehold.SyncContext`")
        if annotation is SyncContext and self.is_async:
            raise TypeError("it is `async`, so annotate its context as `leasehold.Context`")
        is_named_so = parameter.annotation is EMPTY and parameter.name == "ctx"
        return annotation is Context or annotation is SyncContext or is_named_so


def _bind(signature: inspect.Signature, arguments: Arguments) -> dict[str, Any]:
    try:
        return signature.bind(*arguments[0], **arguments[1]).arguments
    except TypeError as error:
        raise Misfit(str(error)) from None


def _one(signature: inspect.Signature, codec: Codec) -> Codec:
    """With one parameter, the input is its value."""
    (parameter,) = signature.parameters.values()
    is_positional = parameter.kind is not parameter.KEYWORD_ONLY

    def encode(arguments: Arguments) -> Any:
        args, kwargs = arguments
        if len(args) == 1 and is_positional and not kwargs:
            return codec.encode(args[0])
        value = _bind(signature, arguments).get(parameter.name, parameter.default)
        return None if value is parameter.default is None else codec.encode(value)

    def decode(input: Any) -> Arguments:
        try:
            value = codec.decode(input)
        except Misfit:
            if input is None and parameter.default is not EMPTY:
                return (), {}
            raise
        return ((value,), {}) if is_positional else ((), {parameter.name: value})

    return Codec(encode, decode)


def _several(signature: inspect.Signature, codecs: dict[str, Codec]) -> Codec:
    """With more, it is an object by their names. A job's wiring gives a list in their order instead."""
    parameters = signature.parameters
    fields = record(dict, codecs, {name for name in codecs if parameters[name].default is EMPTY})
    positional = [p for p in parameters.values() if p.kind is p.POSITIONAL_ONLY]

    def encode(arguments: Arguments) -> Any:
        bound = _bind(signature, arguments)
        return fields.encode(bound) if codecs else None

    def decode(input: Any) -> Arguments:
        if not codecs:
            return (), {}
        if isinstance(input, list) and len(input) <= len(codecs):
            input = dict(zip(codecs, input, strict=False))
        if not isinstance(input, dict | None):
            raise expected("an object with " + ", ".join(codecs), input)
        for name in input or ():
            if name not in codecs:
                raise Misfit("the handler has no such parameter").within(name)
        kwargs = fields.decode(input or {})
        return tuple(kwargs.pop(p.name, p.default) for p in positional), kwargs

    return Codec(encode, decode)
