"""How another process finds the app: by a name that the user gives, or by what this process knows of it."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.machinery
import importlib.util
import json
import os
import shlex
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ._errors import Error

if TYPE_CHECKING:
    from ._app import App


@dataclasses.dataclass
class Source:
    # Names of modules, or paths of scripts. The first has the app, and the others add to it.
    modules: list[str]
    attribute: str
    # What goes first in `sys.path`.
    path: list[str]
    argv: list[str]
    # Unless it is, the worker is that of a local store or of a test. It then sets no schedules, and the app's
    # own settings, which may name a real server, give way to the worker's.
    is_deployed: bool

    def __str__(self) -> str:
        return f"{self.modules[0]}:{self.attribute}"

    @classmethod
    def named(cls, target: str) -> Source:
        """Reads `module:app` or `path/to/file.py:app`. Without the second part that is `app`."""
        module, colon, attribute = target.rpartition(":")
        module, attribute = (module, attribute) if colon else (target, "app")
        if not module or not attribute:
            raise Error(f"{target!r} names no app: write it like `tasks:app`")
        path = [os.getcwd()]
        if module.endswith(".py"):
            module = os.path.abspath(module)
            path.insert(0, os.path.dirname(module))
        return cls([module], attribute, path, [module], True)

    @classmethod
    def of(cls, app: App) -> Source:
        """The modules that define the app's handlers and hooks. A script that only submits is not one."""
        functions = [task._handler.function for task in app._tasks.values()] + app._startup + app._shutdown
        definers = list(dict.fromkeys(getattr(function, "__module__", "") for function in functions))
        others = sorted(sys.modules.copy(), key=lambda name: name == "__main__")
        for name in definers + others:
            for attribute, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
                if value is app:
                    modules = [_importable(m) for m in dict.fromkeys([name, *definers]) if m in sys.modules]
                    return cls(modules, attribute, list(map(os.path.abspath, sys.path)), sys.argv, False)
        raise Error("a worker cannot import this app: assign it to a variable at the top level of a module")

    @classmethod
    def from_argument(cls, argument: str) -> Source:
        return cls(**json.loads(argument))

    def host_command(self) -> str:
        return "exec " + shlex.join([sys.executable, "-m", "leasehold._host", json.dumps(vars(self))])

    def load(self) -> App:
        from ._app import App

        sys.path[:] = dict.fromkeys(self.path + sys.path)
        sys.argv[:] = self.argv
        first, *_ = [_import(module) for module in self.modules]
        app = getattr(first, self.attribute, None)
        if not isinstance(app, App):
            apps = [name for name, value in vars(first).items() if isinstance(value, App)]
            remedy = f"did you mean `{apps[0]}`?" if apps else "make one at the top level of that module"
            raise Error(f"{self} is no `leasehold.App`: {remedy}")
        return app


def _importable(name: str) -> str:
    if name != "__main__":
        return name
    main = sys.modules[name]
    file = getattr(main, "__file__", None)
    if file is None or not os.path.isfile(file):
        raise Error(
            "a worker cannot import handlers from a prompt or a notebook: put them in a file, and import that"
        )
    if b"__main__" not in Path(file).read_bytes():
        raise Error(
            f"a worker imports {file} to find its handlers, and would run the whole script again: "
            'put the code that submits under `if __name__ == "__main__":`'
        )
    return main.__spec__.name if main.__spec__ and main.__spec__.name != name else os.path.abspath(file)


def _import(module: str) -> ModuleType:
    if os.sep not in module:
        return importlib.import_module(module)
    # Under its own name if that is free, so that a module which imports it gets the same app.
    name = Path(module).stem
    if getattr(sys.modules.get(name), "__file__", None) == module:
        return sys.modules[name]
    if name in sys.modules or name in sys.stdlib_module_names or "." in name:
        name = "__leasehold_main__"
    spec = importlib.util.spec_from_loader(name, loader := importlib.machinery.SourceFileLoader(name, module))
    assert spec is not None
    script = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(script)
    return script
