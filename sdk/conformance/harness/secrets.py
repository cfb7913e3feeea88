"""The secrets that the suite's workers have."""

from pathlib import Path

# Each has this in every part of it, so a test can tell if any part shows.
TELLTALE = "hush"
SECRETS = {
    "KEY": "hush-4f9c2e71",
    "ODD": 'hush "naïve" \\ 🙂 hush',
    "PEM": "hush, the first line\nhush, the second line",
    "LONG": "".join(f"hush{n}" for n in range(5000)),
}


def write_secrets(folder: Path) -> Path:
    """Gives a new folder in this one, for `--secrets`."""
    (folder / "secrets").mkdir()
    for name, value in SECRETS.items():
        (folder / "secrets" / name).write_text(f"{value}\n", encoding="utf-8")
    return folder / "secrets"
