"""A task that is ready to be submitted, and the options that it may have."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, overload

from ._durations import Duration, duration_text, time_text
from ._values.codec import Codec
from ._values.compile import codec_for
from ._values.text import Verbatim, dumps
from ._values.untyped import ANY

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._task import Task

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")


class Tree(TypedDict):
    """Files that a server has, as an entry of `files`."""

    tree: str


class Options(TypedDict, total=False):
    """The fields of a task, as docs/tasks.md describes them. `None` takes back an earlier setting."""

    queue: str | None
    tenant: str | None
    priority: int | None
    delay: Duration | None
    at: datetime | str | None
    serial: str | None
    overlap: Literal["queue", "replace", "skip"] | None
    resources: Mapping[str, float | str] | None
    labels: Mapping[str, str] | None
    limits: str | Sequence[str] | None
    timeout: Duration | None
    idle_timeout: Duration | None
    deadline: Duration | None
    stop_grace: Duration | None
    retries: int | None
    backoff: Duration | None
    lost_retries: int | None
    exclusive: bool | None
    hedge_after: Duration | None
    name: str | None
    key: str | None
    meta: Mapping[str, str] | None
    env: Mapping[str, str] | None
    # Only their names. The values are the worker's, and a handler reads them with `ctx.secret`.
    secrets: str | Sequence[str] | None
    workdir: str | None
    shell: str | None
    # Paths and globs in the working folder, which are sent at submit, and trees that have been sent.
    files: str | Sequence[str | Tree] | None
    keep: str | Sequence[str] | None
    cache: bool | Literal["refresh"] | None
    # The `if` of a command in a job.
    condition: str | None
    # A handler, which gets a `records.FailedWork`, or a spec with no input.
    on_failure: Task[..., Any] | TaskSpec[Any] | None
    retain: Duration | None


_NAMES = frozenset(Options.__annotations__)
_DURATIONS = frozenset(
    {"delay", "timeout", "idle_timeout", "deadline", "stop_grace", "backoff", "hedge_after", "retain"}
)
_MAPS = frozenset({"resources", "labels", "meta", "env"})
_RIVALS = {"delay": "at", "at": "delay"}
_SPELLINGS = {"condition": "if"}


def with_options(fields: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Lays options over a task's fields, as a job's tasks are laid over its defaults."""
    merged = dict(fields)
    for option, value in options.items():
        require_known("option", option, _NAMES)
        name = _SPELLINGS.get(option, option)
        if value is None:
            merged.pop(name, None)
            continue
        if name == "on_failure":
            merged[name] = _on_failure(value)
            continue
        if name in _RIVALS and options.get(_RIVALS[name]) is None:
            merged.pop(_RIVALS[name], None)
        if name in _DURATIONS:
            value = duration_text(value)
        elif name == "at":
            value = time_text(value)
        elif name in _MAPS:
            value = {**merged.get(name, {}), **value}
        elif name == "secrets" and isinstance(value, Mapping):
            raise TypeError("`secrets` is a list of names: put the values in the worker's `--secrets` folder")
        merged[name] = ANY.store(value, f"the option {option!r}")
    return merged


def require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, 1)
        raise TypeError(f"there is no {what} {name!r}" + "".join(f"; did you mean {n!r}?" for n in nearest))


def _on_failure(task: Any) -> dict[str, Any]:
    """The server gives it its input."""
    if not isinstance(task, TaskSpec) and not hasattr(task, "spec"):
        raise TypeError(f"on_failure got {task!r}: give it a function that has `@app.task`, or a TaskSpec")
    if isinstance(task, TaskSpec) and task._input != b"null":
        raise TypeError("the input of on_failure is the error: pass your own values in `env` or `meta`")
    return dict(task._fields)


def opening(fields: Mapping[str, Any]) -> bytes:
    """A task's JSON up to its input, which is the same for every submission of a handler."""
    return dumps(fields)[:-1] + b',"input":'


class TaskSpec(Generic[R_co]):
    """One task with its input and options, for a batch, a schedule, a job or the outbox.

    `task.spec(...)` makes one for a handler of this program, and the methods here for other work.
    """

    __slots__ = ("_fields", "_input", "_json", "_output")

    def __init__(self, fields: Mapping[str, Any], start: bytes, input: bytes, output: Codec) -> None:
        self._fields = fields
        self._input = input
        self._json = start + input + b"}"
        self._output = output

    @staticmethod
    def command(run: str | Sequence[str], input: object = None, **options: Unpack[Options]) -> TaskSpec[Any]:
        """A script, or a program with its arguments."""
        return _make({"run": ANY.store(run, "the command")}, input, Any, options)

    @staticmethod
    def approval(topic: str, **options: Unpack[Options]) -> TaskSpec[Any]:
        """A task that needs no worker, and succeeds when it gets a message of this topic."""
        return _make({"receive": topic}, None, Any, options)

    @overload
    @staticmethod
    def handler(
        kind: str, input: object = None, *, returns: type[T], **options: Unpack[Options]
    ) -> TaskSpec[T]: ...
    @overload
    @staticmethod
    def handler(
        kind: str, input: object = None, *, returns: Any = Any, **options: Unpack[Options]
    ) -> TaskSpec[Any]: ...
    @staticmethod
    def handler(
        kind: str, input: object = None, *, returns: Any = Any, **options: Unpack[Options]
    ) -> TaskSpec[Any]:
        """A task for a handler that is defined elsewhere, perhaps in another language."""
        return _make({"kind": kind}, input, returns, options)

    def _as_data(self) -> dict[str, Any]:
        return {**self._fields, "input": Verbatim(self._input.decode())}

    def _with_fields(self, fields: Mapping[str, Any]) -> TaskSpec[R_co]:
        return TaskSpec(fields, opening(fields), self._input, self._output)

    def __repr__(self) -> str:
        return f"<TaskSpec {dict(self._fields)}>"


def _make(work: dict[str, Any], input: object, returns: Any, options: Mapping[str, Any]) -> TaskSpec[Any]:
    fields = with_options(work, options)
    return TaskSpec(fields, opening(fields), ANY.dump(input, "the input"), codec_for(returns))


def require_key(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise TypeError(f"a key is a string that is not empty, and {key!r} is not")
    return key


def require_spec(spec: TaskSpec[T]) -> TaskSpec[T]:
    if not isinstance(spec, TaskSpec):
        raise TypeError(f"expected a TaskSpec, got {spec!r}: make one with `task.spec(input)`")
    return spec
