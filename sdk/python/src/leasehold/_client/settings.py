"""Where the servers are and how to reach them: from arguments, the worker, or the environment."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from .._durations import Duration, milliseconds
from .._errors import Error

DEFAULT_SERVER = "http://127.0.0.1:7411"


class Hosting:
    """What is different in a worker's process."""

    # The worker's own settings, from its welcome.
    connection: dict[str, Any] | None = None
    is_importing = False


@dataclasses.dataclass(frozen=True)
class Settings:
    server: str | None = None
    token: str | None = dataclasses.field(default=None, repr=False)
    token_file: str | os.PathLike[str] | None = None
    tls_ca: str | os.PathLike[str] | None = None
    proxy: str | None = dataclasses.field(default=None, repr=False)
    retry_for: Duration | None = None
    # The certificates themselves, as a worker gives them.
    certificates: str | None = None

    def completed(self) -> Settings:
        """Fills in what was not given. `server` is then `None` if none is named, or `none`."""
        worker = Hosting.connection or {}
        if self.server not in (None, "none", worker.get("server")):
            # The worker's token is not for some other server.
            worker = {}
        is_local = _variable("LOCAL").lower() not in ("", "0", "false", "no", "n", "f", "off")
        named = "none" if is_local else _variable("SERVER")
        token, token_file = self.token, self.token_file
        if not token and not token_file:
            token, token_file = _variable("TOKEN"), _variable("TOKEN_FILE")
        if not token and not token_file:
            token, token_file = worker.get("token"), worker.get("token_file")
        return Settings(
            server=worker.get("server") or self.server or named or None,
            token=token or None,
            token_file=token_file or None,
            tls_ca=self.tls_ca or (None if worker.get("tls_ca") else _variable("TLS_CA") or None),
            certificates=None if self.tls_ca else worker.get("tls_ca"),
            proxy=self.proxy or worker.get("proxy") or _variable("PROXY") or None,
            retry_for=_variable("RETRY_FOR") or None if self.retry_for is None else self.retry_for,
        )

    def patience(self) -> float | None:
        try:
            return None if self.retry_for is None else milliseconds(self.retry_for) / 1000
        except ValueError as error:
            raise Error(f"`retry_for` or LEASEHOLD_RETRY_FOR: {error}") from None

    def authorization(self) -> bytes:
        """The header's line. A token's file is read each time, since it may be renewed."""
        token = self.token
        if self.token_file:
            try:
                token = Path(self.token_file).read_text("utf-8-sig")
            except (OSError, ValueError) as error:
                raise Error(f"cannot read the token's file {self.token_file}: {error}") from None
        if token is None:
            return b""
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Error("the token is empty, or is not one line of ASCII: copy it again")
        return f"Authorization: Bearer {token}\r\n".encode()


def _variable(name: str) -> str:
    return os.environ.get(f"LEASEHOLD_{name}", "").strip()
