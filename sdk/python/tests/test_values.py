from __future__ import annotations

import enum
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID, uuid4

import pydantic
import pytest
from support import python

import leasehold
from leasehold import BadValue
from leasehold._durations import milliseconds
from leasehold._values.compile import codec_for
from leasehold._values.untyped import UNANNOTATED_STEP

T = TypeVar("T")
NOW = datetime(2030, 1, 31, 9, 0, 0, 123000, timezone.utc)


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree(Generic[T]):
    value: T
    branches: list[Tree[T]] = field(default_factory=list)


@dataclass
class Point:
    x: int


@dataclass
class Place(Point):
    name: str


class Row(TypedDict):
    at: date


class Pair(NamedTuple):
    id: UUID
    colour: Colour


class Strict(pydantic.BaseModel, strict=True):
    at: datetime = pydantic.Field(alias="when")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, NOW),
        (time, time(9, 30)),
        (timedelta, timedelta(seconds=1.5)),
        (bytes, b"\xff\0"),
        (Decimal, Decimal("0.10000000000000000000000001")),
        (Path, Path("/a")),
        (NewType("Id", int), 2**70),
        (dict[int, set[Colour]], {1: {Colour.RED}}),
        (dict[UUID, bool], {uuid4(): True}),
        (dict[str, int], {"1": 1}),
        (tuple[int, ...], (1, 2)),
        (tuple[str, date], ("a", NOW.date())),
        (Literal["a", 1], 1),
        (int | None, None),
        (float | int, 2**70),
        (str | UUID, uuid4()),
        (date | datetime, NOW),
        (datetime | date, NOW.date()),
        (Point | Place, Place(1, "a")),
        (Place | Point, Point(1)),
        (Tree[date], Tree(NOW.date(), [Tree(NOW.date())])),
        (Row, {"at": NOW.date()}),
        (Pair, Pair(uuid4(), Colour.RED)),
        (list[Strict], [Strict(when=NOW)]),
    ],
)
def test_a_value_comes_back_as_it_was(annotation, value):
    codec = codec_for(annotation)
    back = codec.load(codec.dump(value, "it"), "it")
    assert back == value and type(back) is type(value)


@pytest.mark.parametrize(
    ("annotation", "text", "words"),
    [
        (int, b"true", "expected an int, got the bool True"),
        (Tree[int], b'{"value":1,"branches":[{"value":"x"}]}', "`branches[0].value`: expected an int"),
        (Place, b'{"x":1}', "`name`: it is missing"),
        (dict[str, Colour], b'{"a b":"blue"}', "`['a b']`: expected one of 'red'"),
        (list[Row], b'[{"at":"soon"}]', "`[0].at`: expected a date"),
        (Annotated[int, pydantic.Field(gt=0)], b"0", "greater than 0"),
        (int | str, b"[]", "no member of its union"),
    ],
)
def test_a_misfit_names_its_field(annotation, text, words):
    with pytest.raises(BadValue) as caught:
        codec_for(annotation).load(text, "it")
    assert words in str(caught.value)


def test_numbers_keep_their_digits():
    text = (
        b'[123456789012345678901234567890.123456789,1e400,0.1,{"n":340282366920938463463374607431768211456}]'
    )
    assert codec_for(Any).dump(codec_for(Any).load(text, "it"), "it") == text
    assert codec_for(Decimal).load(b"0.12345678901234567890123", "it") == Decimal("0.12345678901234567890123")


def test_times_of_other_languages_are_read():
    assert codec_for(datetime).load(b'"2030-01-31T09:00:00.123000000Z"', "it") == NOW


@pytest.mark.parametrize("value", [NOW, uuid4(), b"x", {"$python": "UUID", "value": 1}, [1, "a"]])
def test_an_unannotated_step_gives_back_what_it_took(value):
    assert UNANNOTATED_STEP.load(UNANNOTATED_STEP.dump(value, "it"), "it") == value


def test_durations():
    assert [milliseconds(d) for d in ("1h30m", "1.5s", "500ms", "2", 0.07, timedelta(days=1))] == [
        5_400_000,
        1500,
        500,
        2000,
        70,
        86_400_000,
    ]
    with pytest.raises(ValueError, match="no duration"):
        milliseconds("3 weeks")


def test_mistakes_in_a_definition_say_what_to_do():
    app = leasehold.App()

    @app.task
    def blocking(ctx: leasehold.Context): ...

    @app.task
    def odd(value: complex): ...

    with pytest.raises(TypeError, match="SyncContext"):
        blocking.spec()
    with pytest.raises(TypeError, match="the handler odd: complex has no form in JSON"):
        odd.spec(1j)
    with pytest.raises(TypeError, match="did you mean 'retries'"):
        odd.options(retires=1)
    with pytest.raises(ValueError, match="has no zone"):
        odd.options(at=NOW.replace(tzinfo=None))
    with pytest.raises(ValueError, match="'odd' is taken"):
        app.task(kind="odd")(lambda: None)


def test_pydantic_is_not_imported_unasked(tmp_path):
    assert (
        python("-c", "import leasehold, sys; print('pydantic' in sys.modules)", cwd=tmp_path).stdout
        == "False\n"
    )


@pytest.mark.parametrize("annotation", [Any, dict, dict[int | str, str]])
def test_keys_that_json_cannot_tell_apart_are_refused(annotation):
    with pytest.raises(BadValue, match="same in JSON"):
        codec_for(annotation).dump({1: "a", "1": "b"}, "it")
