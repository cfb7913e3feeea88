"""Cuts rustdoc's JSON of leasehold-model down to what leasehold-client exports from it.

cargo-semver-checks does not follow an export into another crate, and the rest of the model has no stable API.
Usage: exported.py FROM_FOLDER TO_FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def root_module(crate: Json) -> Json:
    module: Json = crate["index"][str(crate["root"])]["inner"]["module"]
    return module


def name_of(item: Json) -> str:
    name: str = item["inner"].get("use", item)["name"]
    return name


def exports_from_model(client: Json) -> dict[str, str]:
    """Maps each of the client's names for a part of the model to the model's own."""
    items = (client["index"][str(number)] for number in root_module(client)["items"])
    uses = (item["inner"]["use"] for item in items if "use" in item["inner"])
    prefix = "leasehold_model::"
    return {
        use["name"]: use["source"].removeprefix(prefix) for use in uses if use["source"].startswith(prefix)
    }


def main(source: Path, target: Path) -> None:
    client = json.loads((source / "leasehold_client.json").read_text())
    model = json.loads((source / "leasehold_model.json").read_text())
    exports = exports_from_model(client)
    root = root_module(model)
    root["items"] = [n for n in root["items"] if name_of(model["index"][str(n)]) in exports.values()]
    if len(root["items"]) != len(exports):
        sys.exit(
            "the client exports something from below the model's root, which this script does not follow"
        )

    target.mkdir(exist_ok=True)
    (target / "leasehold_client.json").write_text(json.dumps(client))
    (target / "leasehold_model.json").write_text(json.dumps(model))
    (target / "exports").write_text("".join(sorted(f"{name}={own}\n" for name, own in exports.items())))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
