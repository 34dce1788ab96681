"""Sizes in bytes and times in seconds, and how people write them."""

import re

from ..errors import BadInput

KiB, MiB, GiB, TiB = 2**10, 2**20, 2**30, 2**40


def format_size(size: int) -> str:
    """Write a size in bytes for people, as in 1.5 GiB."""
    if size >= GiB:
        return f"{size / GiB:.2f}".rstrip("0").rstrip(".") + " GiB"
    return f"{size / MiB:.0f} MiB" if size >= MiB or not size else f"{size} B"


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = "s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
_PART = rf"(\d{{1,9}}(?:\.\d{{1,9}})?|\.\d{{1,9}})\s*({_UNIT})\s*"


def parse_duration(text: str) -> float:
    """`30m`, `1.5 hours`, `1h30m`; `off` is 0."""
    typed = text.strip().lower()
    if typed in ("0", "off"):
        return 0
    if len(typed) > 100 or not re.fullmatch(f"(?:{_PART})+", typed):
        raise BadInput(f"{text[:40]!r} is not a length of time. Give a unit, as in 30m or 2h.")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, typed))


def format_duration(seconds: float) -> str:
    """Write a number of seconds for people."""
    if round(seconds) < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)
