"""The fixture that pytest finds by itself once the package is installed."""

from collections.abc import Iterator

import pytest

from ._server import Server


@pytest.fixture
def leasehold_server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A real server with an empty store, named in LEASEHOLD_SERVER. `.serve(app)` adds a worker."""
    with Server() as server:
        for name in ("TOKEN", "TOKEN_FILE", "PROXY", "LOCAL"):
            monkeypatch.delenv(f"LEASEHOLD_{name}", raising=False)
        monkeypatch.setenv("LEASEHOLD_SERVER", server.url)
        yield server
