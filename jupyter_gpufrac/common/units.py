"""Sizes in bytes and times in seconds, and how people write them."""

import re

from ..errors import BadInput

KiB, MiB, GiB, TiB = 2**10, 2**20, 2**30, 2**40
# Each share is rounded down to a whole byte, so a GPU that is full can have a few bytes left over.
_LEFT_OVER = 64


def format_size(size: int) -> str:
    """Write a size in bytes for people, as in 1.5 GiB."""
    if size >= GiB:
        return f"{size / GiB:.2f}".rstrip("0").rstrip(".") + " GiB"
    if size >= MiB or 0 <= size < _LEFT_OVER:
        return f"{size / MiB:.0f} MiB"
    return f"{size // KiB} KiB" if size >= 10 * KiB else f"{size} B"


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = "s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
_PART = rf"(\d{{1,9}}(?:\.\d{{1,9}})?|\.\d{{1,9}})\s*({_UNIT})\s*"
# Slurm writes the days as "1-", Python as "1 day, " and pandas as "1 days ".
_CLOCK = r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d{1,9})?)"


def parse_duration(text: str) -> float:
    """Parse a length of time, such as `30m`, `1.5 hours`, `03:33:25` or `1-02:03:04`.

    `off` means 0.
    """
    typed = text.strip().lower()
    if typed in ("0", "off"):
        return 0
    if clock := re.fullmatch(_CLOCK, typed):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    if re.fullmatch(r"\d{1,6}:[0-5]\d", typed):
        first, second = map(int, typed.split(":"))
        raise BadInput(
            f"{typed!r} could be hours and minutes, or minutes and seconds. "
            f"Write {first}h{second}m or {first}m{second}s."
        )
    if len(typed) > 100 or not re.fullmatch(f"(?:{_PART})+", typed):
        raise BadInput(f"{text[:40]!r} is not a length of time. Give a unit, as in 30m or 2h.")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, typed))


def format_duration(seconds: float) -> str:
    """Write a number of seconds for people."""
    if round(seconds) < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)
