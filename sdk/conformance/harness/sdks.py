"""The SDKs under test."""

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
APPS = ROOT / "sdk/conformance/apps"

# The command with which a user would start a worker for the app. Options of `leasehold worker` are added.
SDKS: dict[str, list[str | Path]] = {
    "python": [sys.executable, "-m", "leasehold", "worker", f"{APPS}/app.py:app"],
    "typescript": [ROOT / "sdk/typescript/dist/cli/main.js", "worker", APPS / "app.js"],
}

# An SDK's other ways to run handlers. They are spared the tests that are marked `once_per_sdk`.
VARIANTS: dict[str, list[str | Path]] = {
    "python-def": [sys.executable, "-m", "leasehold", "worker", f"{APPS}/app_def.py:app"],
}

COMMANDS = SDKS | VARIANTS


def copy_apps(folder: Path) -> Path:
    """Gives a copy that a test may edit. It has the same neighbours, since an app may import its SDK by path."""
    copy = folder / APPS.parent.name / APPS.name
    shutil.copytree(APPS, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for neighbour in APPS.parents[1].iterdir():
        if neighbour != APPS.parent:
            (folder / neighbour.name).symlink_to(neighbour)
    return copy
