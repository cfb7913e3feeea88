"""Finds the `leasehold` program."""

import importlib.util
import os
import shutil

from ._errors import Error


def find_binary() -> str:
    if named := os.environ.get("LEASEHOLD_BIN"):
        found = shutil.which(named)
        if found is None:
            raise Error(f"LEASEHOLD_BIN is {named!r}, which is no program: correct it, or unset it")
        return os.path.abspath(found)
    package = importlib.util.find_spec("leasehold_bin")
    for folder in (package and package.submodule_search_locations) or ():
        if found := shutil.which("leasehold", path=folder):
            return found
    if found := shutil.which("leasehold"):
        return os.path.abspath(found)
    raise Error(
        "the program `leasehold` was not found. A worker and a local store need it: install the wheel "
        "`leasehold-bin` for this platform, put the program on PATH, or name it in LEASEHOLD_BIN"
    )
