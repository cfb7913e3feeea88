"""Measures the Python and TypeScript SDKs beside their peers, with every commit synced."""

import argparse
import json
import signal
import statistics
import sys
from pathlib import Path

from .measure import measure
from .processes import Failure
from .stores import Stores, open_stores
from .workloads import ROOT, WORKLOADS, Subject, Workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="sdk/bench/run", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--binary", metavar="PATH", type=Path, help="the program (default: target/release/leasehold)")
    add("--runs", metavar="N", type=int, default=3, help="measurements of each system (default: 3)")
    add("--only", metavar="TEXT", default="", help="measure only the systems with this in their names")
    add("--set", metavar="NAME=N", action="append", default=[], help="try another value for a setting")
    options = parser.parse_args()

    options.binary = (options.binary or ROOT / "target/release/leasehold").resolve()
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}: run `cargo build --release`, or give --binary")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}: choose from {', '.join(WORKLOADS)}")
    options.workloads = options.workloads or list(WORKLOADS)
    if not any(WORKLOADS[name].matching(options.only) for name in options.workloads):
        parser.error(f"no system of these workloads has `{options.only}` in its name")
    try:
        pairs = (text.split("=") for text in options.set)
        options.settings = json.dumps({name: int(value) for name, value in pairs})
    except ValueError:
        parser.error("--set takes a name and an integer, as in --set slots=500")
    return options


def compare(name: str, stores: Stores, options: argparse.Namespace) -> dict[Subject, list[float]]:
    workload = WORKLOADS[name]
    rates: dict[Subject, list[float]] = {subject: [] for subject in workload.matching(options.only)}
    # The systems take turns, so that all of them share a slow spell of the machine.
    for _ in range(options.runs):
        for subject, runs in rates.items():
            print(f"{name}, {subject.name}: ", end="", file=sys.stderr, flush=True)
            count, seconds = measure(workload, subject, stores, options.settings)
            print(f"{count:,} {workload.unit} in {seconds:.1f} s", file=sys.stderr)
            runs.append(count / seconds)
    return rates


def rows(name: str, workload: Workload, rates: dict[Subject, list[float]]) -> list[list[str]]:
    medians = {subject: statistics.median(runs) for subject, runs in rates.items()}
    fastest = max((rate for subject, rate in medians.items() if subject.is_peer), default=None)
    table = []
    for subject, rate in medians.items():
        ratio = verdict = ""
        if fastest is not None:
            ratio = f"{rate / fastest:.2f}"
            if not subject.is_peer:
                verdict = f"{workload.target:g}: {'met' if rate >= workload.target * fastest else 'MISSED'}"
        spread = f"{min(rates[subject]):,.0f} to {max(rates[subject]):,.0f}"
        table.append([name, subject.name, f"{rate:,.0f} {workload.unit}/s", spread, ratio, verdict])
    return table


def print_table(table: list[list[str]]) -> None:
    heading = ["workload", "system", "median", "range", "to the fastest peer", "target"]
    widths = [max(map(len, column)) for column in zip(heading, *table, strict=True)]
    for row in [heading, ["-" * width for width in widths], *table]:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


def main() -> None:
    options = parse_arguments()
    # Leaving by an exception stops all that was started.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    table = []
    try:
        with open_stores(options.binary) as stores:
            for name in options.workloads:
                table += rows(name, WORKLOADS[name], compare(name, stores, options))
    except Failure as failure:
        sys.exit(f"\nerror: {failure}")
    finally:
        if table:
            print_table(table)


main()
