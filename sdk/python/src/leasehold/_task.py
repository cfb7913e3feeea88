"""A handler as its callers see it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from ._blocking import finish
from ._client.run import Run
from ._client.sync import SyncRun
from ._durations import Duration
from ._handler import Handler
from ._job import TakesOne
from ._spec import Options, TaskSpec, opening, with_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._app import App

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
A = TypeVar("A")
T = TypeVar("T")


class Task(Generic[P, R_co]):
    """What `@app.task` makes of a function. It takes that function's arguments, less the context."""

    def __init__(self, app: App, handler: Handler, fields: Mapping[str, Any]) -> None:
        self._app = app
        self._handler = handler
        self._fields = fields
        self._opening = opening(fields)
        self.__doc__ = handler.function.__doc__

    @property
    def kind(self) -> str:
        return self._handler.kind

    def options(self, **options: Unpack[Options]) -> Task[P, R_co]:
        """The same task with these options laid over its own."""
        return Task(self._app, self._handler, with_options(self._fields, options))

    def spec(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskSpec[R_co]:
        """Checks the arguments, and gives what a batch, a schedule or the outbox takes."""
        handler = self._handler
        input = handler.shape.input.dump((args, kwargs), handler.input_name)
        return TaskSpec(self._fields, self._opening, input, handler.shape.output)

    async def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R_co]:
        """Returns once the task is stored. Concurrent submits share requests."""
        return await self._app.client.submit(self.spec(*args, **kwargs))

    def submit_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> SyncRun[R_co]:
        """As `submit`, for code that blocks."""
        return self._app.sync_client.submit(self.spec(*args, **kwargs))

    async def submit_batch(self: TakesOne[A, T], inputs: Iterable[A]) -> list[Run[T]]:
        """Submits a task for each of up to 10,000 inputs: all, or none."""
        assert isinstance(self, Task)
        return await self._app.client.submit_batch(map(self.spec, inputs))

    def submit_batch_sync(self: TakesOne[A, T], inputs: Iterable[A]) -> list[SyncRun[T]]:
        """As `submit_batch`, for code that blocks."""
        assert isinstance(self, Task)
        return self._app.sync_client.submit_batch(map(self.spec, inputs))

    def attach(self, id: str) -> Run[R_co]:
        """The handle of a task of this kind that was submitted earlier, perhaps by another process."""
        return Run(self._app.client._session, id, self._handler.shape.output)

    def attach_sync(self, id: str) -> SyncRun[R_co]:
        """As `attach`, for code that blocks."""
        return SyncRun(Run(self._app.sync_client._twin._session, id, self._handler.shape.output))

    async def find(self, key: str, *, wait: Duration = 0) -> Run[R_co]:
        """The handle of the task of this kind and tenant that has the key, such as one from the outbox.

        Raises `NotFound` if there is none within `wait`.
        """
        session = self._app.client._session
        return self.attach(await session.find(key, self._fields.get("tenant"), wait, self.kind))

    def find_sync(self, key: str, *, wait: Duration = 0) -> SyncRun[R_co]:
        """As `find`, for code that blocks."""
        session = self._app.sync_client._twin._session
        return self.attach_sync(finish(session.find(key, self._fields.get("tenant"), wait, self.kind)))

    def __repr__(self) -> str:
        return f"<Task {self.kind}>"
