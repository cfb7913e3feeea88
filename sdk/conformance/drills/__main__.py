"""Inflicts faults on the SDKs' workers with default settings, and prints each figure beside its target."""

import argparse
import os
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.sdks import ROOT, SDKS
from harness.server import Server
from harness.worker import Fleet

from .cases import CASES
from .figure import Figure, count, row


def run(binary: Path, sdk: str, case: str) -> list[Figure]:
    with (
        TemporaryDirectory(prefix="leasehold-drill-") as folder,
        closing(Server(binary, Path(folder, "server"))) as server,
        closing(Fleet(server, sdk, Path(folder))) as fleet,
    ):
        try:
            return CASES[case](fleet)
        except Exception:  # noqa: BLE001
            logs = "".join(process.output() for process in [server.process, *fleet.workers])
            print(f"{sdk}: {case}\n{traceback.format_exc()}{logs}", file=sys.stderr)
            return [count("drills that broke off", 1, 0)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="sdk/conformance/drill", description=__doc__)
    parser.add_argument(
        "--binary",
        metavar="PATH",
        default=os.environ.get("LEASEHOLD_BIN") or ROOT / "target/release/leasehold",
        help="the program [default: LEASEHOLD_BIN, or else target/release/leasehold]",
    )
    parser.add_argument("sdk", nargs="?", choices=SDKS, help="the one SDK to drill [default: all]")
    options = parser.parse_args()
    if not (binary := shutil.which(options.binary)):
        parser.error(f"there is no program {options.binary}: run `cargo build --release`, or give --binary")

    picked = [(sdk, case) for sdk in ([options.sdk] if options.sdk else SDKS) for case in CASES]
    print(row("", "measured", "target"), flush=True)
    missed = 0
    # Most of a case is waiting, so all run at once, each with a server of its own.
    with ThreadPoolExecutor(len(picked)) as pool:
        runs = [pool.submit(run, Path(binary).resolve(), sdk, case) for sdk, case in picked]
        for (sdk, case), future in zip(picked, runs, strict=True):
            if figures := future.result():
                print(f"\n{sdk}: {case}", *figures, sep="\n", flush=True)
                missed += sum(not figure.is_met for figure in figures)
    print(f"\nTargets missed: {missed}." if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
