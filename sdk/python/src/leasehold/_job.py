"""Builds a job whose handlers take each other's results as their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar, overload

from ._durations import Duration, duration_text
from ._spec import Options, TaskSpec, with_options
from ._values.codec import Codec
from ._values.containers import sequence
from ._values.untyped import ANY

if TYPE_CHECKING:
    from ._task import Task

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")
A_contra = TypeVar("A_contra", contravariant=True)
B_contra = TypeVar("B_contra", contravariant=True)
C_contra = TypeVar("C_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

_ITEM = object()


class TakesNone(Protocol[R_co]):
    def spec(self, /) -> TaskSpec[R_co]: ...


class TakesOne(Protocol[A_contra, R_co]):
    def spec(self, a: A_contra, /) -> TaskSpec[R_co]: ...


class TakesTwo(Protocol[A_contra, B_contra, R_co]):
    def spec(self, a: A_contra, b: B_contra, /) -> TaskSpec[R_co]: ...


class TakesThree(Protocol[A_contra, B_contra, C_contra, R_co]):
    def spec(self, a: A_contra, b: B_contra, c: C_contra, /) -> TaskSpec[R_co]: ...


class Output(Generic[R_co]):
    """The result that a job's task will have. A later task takes it in place of a value."""

    def __init__(self, job: Job, name: str, codec: Codec, fans_out: bool) -> None:
        self.name = name
        self._job = job
        # That of one task, also where there are many.
        self._codec = codec
        self._fans_out = fans_out

    def __repr__(self) -> str:
        return f"<Output {self.name}>"


After = Iterable[Output[Any]]


class Job:
    """A graph of tasks, for `client.submit_job` or a `Schedule`. docs/job-files.md describes the fields.

    A task runs once the outputs among its arguments exist, and those in `after`. With `always` it runs once
    they are final, even if they have failed. A handler finds the values of `params` in `ctx.task.env`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        key: str | None = None,
        tenant: str | None = None,
        meta: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        deadline: Duration | None = None,
        defaults: Options | None = None,
        params: Mapping[str, str | None] | None = None,
        serial: str | None = None,
        overlap: Literal["queue", "replace", "skip"] | None = None,
        stop_on_failure: bool = False,
        on_failure: Task[..., Any] | TaskSpec[Any] | None = None,
        retain: Duration | None = None,
    ) -> None:
        fields: dict[str, object] = {
            "name": name,
            "key": key,
            "tenant": tenant,
            "meta": meta,
            "env": env,
            "params": params,
        }
        fields |= {"serial": serial, "overlap": overlap, "stop_on_failure": stop_on_failure or None}
        self._fields: dict[str, Any] = ANY.store(
            {n: v for n, v in fields.items() if v is not None}, "the job"
        )
        if deadline is not None:
            self._fields["deadline"] = duration_text(deadline)
        self._fields |= with_options({}, {"on_failure": on_failure, "retain": retain})
        if defaults:
            self._fields["defaults"] = with_options({}, defaults)
        self._tasks: dict[str, dict[str, Any]] = {}
        self._commit_needs: list[str] = []

    @overload
    def task(
        self, name: str, task: TakesNone[R] | TaskSpec[R], /, *, after: After = (), always: bool = False
    ) -> Output[R]: ...
    @overload
    def task(
        self, name: str, task: TakesOne[A, R], a: Output[A] | A, /, *, after: After = (), always: bool = False
    ) -> Output[R]: ...
    @overload
    def task(
        self,
        name: str,
        task: TakesTwo[A, B, R],
        a: Output[A] | A,
        b: Output[B] | B,
        /,
        *,
        after: After = (),
        always: bool = False,
    ) -> Output[R]: ...
    @overload
    def task(
        self,
        name: str,
        task: TakesThree[A, B, C, R],
        a: Output[A] | A,
        b: Output[B] | B,
        c: Output[C] | C,
        /,
        *,
        after: After = (),
        always: bool = False,
    ) -> Output[R]: ...
    def task(
        self, name: str, task: Any, /, *args: Any, after: After = (), always: bool = False
    ) -> Output[Any]:
        """Adds a task."""
        self._add(name, self._entry(name, task, args, after), always)
        return Output(self, name, _output_codec(task), False)

    @overload
    def each(
        self,
        name: str,
        task: TakesOne[A, R],
        items: Output[Iterable[A]] | Iterable[A],
        /,
        *,
        after: After = (),
        parallel: int | None = None,
    ) -> Output[list[R]]: ...
    @overload
    def each(
        self,
        name: str,
        task: TakesTwo[A, B, R],
        items: Output[Iterable[A]] | Iterable[A],
        b: Output[B] | B,
        /,
        *,
        after: After = (),
        parallel: int | None = None,
    ) -> Output[list[R]]: ...
    @overload
    def each(
        self,
        name: str,
        task: TaskSpec[R],
        items: Output[Iterable[Any]] | Iterable[Any],
        /,
        *,
        after: After = (),
        parallel: int | None = None,
    ) -> Output[list[R]]: ...
    def each(
        self, name: str, task: Any, items: Any, /, *args: Any, after: After = (), parallel: int | None = None
    ) -> Output[list[Any]]:
        """Adds a task for each item, which is its first argument. Their results are a list in that order.

        At most `parallel` items are under way at once, each until the end of its chain.
        """
        entry = self._entry_for_items(name, task, _ITEM, args, after)
        if isinstance(items, Output):
            return self._fan_out(name, task, entry, {"from": self._name_of(items)}, parallel)
        item = ANY if isinstance(task, TaskSpec) else next(iter(task._handler.shape.parameters.values()))
        items = items if isinstance(items, str | bytes) else list(items)
        return self._fan_out(
            name, task, entry, sequence(item, list).store(items, f"the items of {name!r}"), parallel
        )

    def matrix(
        self,
        name: str,
        task: TakesOne[Any, R] | TaskSpec[R],
        variables: Mapping[str, Sequence[str]],
        /,
        *,
        after: After = (),
        parallel: int | None = None,
    ) -> Output[list[R]]:
        """Adds a task for each combination of the values. A handler takes that as a dict or a dataclass."""
        entry = self._entry_for_items(name, task, _ITEM, (), after)
        return self._fan_out(name, task, entry, {"matrix": ANY.store(variables, "the matrix")}, parallel)

    @overload
    def then_each(
        self, name: str, task: TakesOne[A, R] | TaskSpec[R], earlier: Output[list[A]], /, *, after: After = ()
    ) -> Output[list[R]]: ...

    @overload
    def then_each(
        self,
        name: str,
        task: TakesTwo[A, B, R],
        earlier: Output[list[A]],
        b: Output[B] | B,
        /,
        *,
        after: After = (),
    ) -> Output[list[R]]: ...

    def then_each(
        self, name: str, task: Any, earlier: Output[Any], /, *args: Any, after: After = ()
    ) -> Output[list[Any]]:
        """Adds a task for each task of a fan-out. It takes that one's result, and waits for no other item."""
        after = list(after)
        if any(isinstance(other, Output) and other.name == earlier.name for other in (*args, *after)):
            raise ValueError(
                f"{name!r} follows each item of {earlier.name!r}, so it cannot also wait for all"
            )
        entry = self._entry_for_items(name, task, earlier, args, after)
        entry["needs"] = [need for need in entry.get("needs", ()) if need != earlier.name]
        return self._fan_out(name, task, entry, {"with": self._name_of(earlier)}, None)

    def may_fail(self, output: Output[R], /) -> Output[R | None]:
        """Lets a task fail without failing the job. Its result is then `None`, and `ctx.task.states` says why."""
        if output._fans_out:
            raise ValueError(f"{output.name!r} fans out: use `items_may_fail`")
        self._tasks[self._name_of(output)]["may_fail"] = True
        return output

    def items_may_fail(
        self, output: Output[list[R]], allowance: int | str | bool = True, /
    ) -> Output[list[R | None]]:
        """The same for the items of a fan-out, anywhere in its chain: a number, a share like "5%", or all."""
        entry = self._tasks[self._name_of(output)]
        while isinstance(entry.get("each"), dict) and "with" in entry["each"]:
            entry = self._tasks[entry["each"]["with"]]
        entry["may_fail"] = allowance
        return Output(self, output.name, output._codec, output._fans_out)

    @overload
    def commit(self, task: TakesNone[R] | TaskSpec[R], /) -> Output[R]: ...
    @overload
    def commit(self, task: TakesOne[A, R], a: Output[A] | A, /) -> Output[R]: ...
    @overload
    def commit(self, task: TakesTwo[A, B, R], a: Output[A] | A, b: Output[B] | B, /) -> Output[R]: ...
    def commit(self, task: Any, /, *args: Any) -> Output[Any]:
        """Sets the task that runs when all others have succeeded. It can take outputs that no other needs."""
        entry = self._entry("commit", task, args, ())
        self._commit_needs = entry.pop("needs", [])
        self._fields["commit"] = entry
        return Output(self, "commit", _output_codec(task), False)

    def cleanup(self, spec: TaskSpec[Any], /) -> None:
        """Sets the task that runs if the job fails or is cancelled. No output is sure to exist by then."""
        self._fields["cleanup"] = self._entry("cleanup", spec, (), ())

    def _add(self, name: str, entry: dict[str, Any], always: bool) -> None:
        if name in self._tasks:
            raise ValueError(f"the job already has a task named {name!r}")
        self._tasks[name] = {**entry, "when": "always"} if always else entry

    def _fan_out(
        self, name: str, task: Any, entry: dict[str, Any], each: object, parallel: int | None
    ) -> Output[list[Any]]:
        bound = {} if parallel is None else {"parallel": parallel}
        self._add(name, {**entry, "each": each, **bound}, False)
        return Output(self, name, _output_codec(task), True)

    def _entry_for_items(
        self, name: str, task: Any, item: object, args: Sequence[Any], after: After
    ) -> dict[str, Any]:
        return self._entry(name, task, args if isinstance(task, TaskSpec) else (item, *args), after)

    def _entry(self, name: str, task: Any, args: Sequence[Any], after: After) -> dict[str, Any]:
        if not isinstance(task, TaskSpec) and not hasattr(task, "spec"):
            raise TypeError(f"{name!r} got {task!r}: give it a function that has `@app.task`, or a TaskSpec")
        if isinstance(task, TaskSpec) and args:
            raise TypeError(f"{name!r} is a TaskSpec, which has its input already")
        outputs = [argument for argument in args if isinstance(argument, Output)]
        if outputs or any(argument is _ITEM for argument in args):
            entry = {**task._fields, "input": {"$from": _wire(name, task, args)}}
        else:
            spec = task if isinstance(task, TaskSpec) else task.spec(*args)
            entry = spec._as_data()
            if "kind" in entry and spec._input.startswith(b'{"$from":'):
                # The worker would take this value for wiring.
                entry["input"] = {"$from": {"value": entry["input"]}}
        needs = list(dict.fromkeys(self._name_of(output) for output in (*outputs, *after)))
        return {**entry, "needs": needs} if needs else entry

    def _name_of(self, output: Output[Any]) -> str:
        if output._job is not self:
            raise ValueError(f"{output.name!r} is a task of another job")
        return output.name

    def _as_data(self) -> dict[str, Any]:
        for name, entry in self._tasks.items():
            source = entry["each"].values() if isinstance(entry.get("each"), dict) else ()
            for need in (*entry.get("needs", ()), *source):
                if need in self._commit_needs:
                    raise ValueError(
                        f"commit gets only the outputs that no task needs, and {name!r} needs {need!r}: "
                        "have a last task pass the value on"
                    )
        return {**self._fields, "tasks": dict(self._tasks)}


def _wire(name: str, task: Any, args: Sequence[Any]) -> object:
    """How the worker is to put the task's input together."""
    shape = task._handler.shape
    try:
        shape.signature.bind(*args)
    except TypeError as error:
        raise TypeError(f"the arguments of {name!r} do not fit {task.kind}: {error}") from None
    wires: list[object] = []
    for argument, (parameter, codec) in zip(args, shape.parameters.items(), strict=False):
        if argument is _ITEM:
            wires.append("item")
        elif isinstance(argument, Output):
            wires.append({"need": argument.name})
        else:
            wires.append({"value": codec.store(argument, f"the argument {parameter!r} of {name!r}")})
    return wires[0] if len(shape.parameters) == 1 else {"all": wires}


def _output_codec(task: Any) -> Codec:
    codec: Codec = task._output if isinstance(task, TaskSpec) else task._handler.shape.output
    return codec
