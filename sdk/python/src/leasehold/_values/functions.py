"""Reads the annotations of users' functions."""

import functools
import inspect
import sys
import types
import typing
import weakref
from collections import abc
from typing import Any

from .codec import Codec
from .compile import codec_for, unresolved
from .untyped import UNANNOTATED_STEP

EMPTY = inspect.Parameter.empty

_steps: "weakref.WeakKeyDictionary[Any, Codec]" = weakref.WeakKeyDictionary()


def signature(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def underlying(function: Any) -> Any:
    """The function that is called in the end, behind partials, bound methods and objects."""
    while not isinstance(function, types.FunctionType | type):
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and isinstance(type(function).__call__, types.FunctionType):
            function = type(function).__call__
        else:
            break
    return function


def is_async(function: Any) -> bool:
    function = underlying(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))


def resolve(annotation: Any, function: Any) -> Any:
    """Evaluates one annotation alone, since the function's others may name what only a type checker sees."""
    if annotation is EMPTY:
        return Any
    function = inspect.unwrap(underlying(function))
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    variables = {variable.__name__: variable for variable in getattr(function, "__type_params__", ())}
    try:
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), variables, True)["it"]
    except NameError as error:
        raise unresolved(function.__name__, error) from None


def returned(function: Any) -> Any:
    """The type that a function gives, once it is awaited."""
    annotation = resolve(signature(function).return_annotation, function)
    if typing.get_origin(annotation) in (abc.Awaitable, abc.Coroutine):
        return (typing.get_args(annotation) or (Any,))[-1]
    return annotation


def step_codec(function: Any) -> Codec:
    function = underlying(function)
    if isinstance(function, type):
        return codec_for(function)
    if not isinstance(function, types.FunctionType) or function.__name__ == "<lambda>":
        return UNANNOTATED_STEP
    codec = _steps.get(function)
    if codec is None:
        annotation = returned(function)
        is_open = annotation is Any or isinstance(annotation, typing.TypeVar)
        codec = _steps[function] = UNANNOTATED_STEP if is_open else codec_for(annotation)
    return codec
