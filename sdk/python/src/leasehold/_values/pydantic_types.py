"""Codecs for Pydantic's types. Pydantic is imported only by a program that uses it."""

import functools
from typing import Any

from .codec import Codec, Misfit, expected
from .text import Verbatim, dumps

_MOST_ERRORS = 5


def owns(cls: object) -> bool:
    return hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__")


def is_constraint(metadata: object) -> bool:
    return type(metadata).__module__.partition(".")[0] in ("pydantic", "annotated_types")


@functools.lru_cache(maxsize=1024)
def codec(cls: Any) -> Codec:
    return compile_codec(cls)


def compile_codec(annotation: Any) -> Codec:
    import pydantic

    from .untyped import ANY

    adapter = pydantic.TypeAdapter(annotation)
    is_model = isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)

    def encode(value: Any) -> Any:
        if is_model and not isinstance(value, annotation):
            raise expected(f"an instance of {annotation.__name__}", value)
        try:
            return Verbatim(
                adapter.dump_json(value, by_alias=True, round_trip=True, warnings="error").decode()
            )
        except ValueError as error:
            raise Misfit(str(error)) from None

    def decode(value: Any) -> Any:
        try:
            # From text, since a strict model takes a string for a time or a UUID only there.
            return adapter.validate_json(dumps(ANY.encode(value)))
        except pydantic.ValidationError as error:
            misfits = [_misfit(detail["msg"], detail["loc"]) for detail in error.errors()[:_MOST_ERRORS]]
            misfits[0].problem += "".join(f"; {misfit}" for misfit in misfits[1:])
            raise misfits[0] from None

    fields = annotation.model_fields.items() if is_model else ()
    return Codec(encode, decode, frozenset(field.alias or name for name, field in fields))


def _misfit(problem: str, path: tuple[int | str, ...]) -> Misfit:
    misfit = Misfit(problem)
    for place in reversed(path):
        misfit.within(place)
    return misfit
