"""A measurement and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    what: str
    measured: str
    target: str
    is_met: bool

    def __str__(self) -> str:
        return f"{row(self.what, self.measured, self.target)}  {'ok' if self.is_met else 'MISSED'}"


def row(what: str, measured: str, target: str) -> str:
    return f"  {what:<46} {measured:>10} {target:>10}"


def seconds(what: str, measured: float, most: float) -> Figure:
    return Figure(what, f"{measured:.3f} s", f"<= {most:g} s", measured <= most)


def count(what: str, measured: int, target: int) -> Figure:
    return Figure(what, str(measured), str(target), measured == target)


def at_least(what: str, measured: int, least: int) -> Figure:
    return Figure(what, str(measured), f">= {least}", measured >= least)
