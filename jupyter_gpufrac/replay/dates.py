"""Dates in a trace, as programs and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone

from ..errors import BadInput

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOMENT = re.compile(
    r"(?P<date>.{8,20}?)[ t](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?P<zone>z|utc|[-+]\d\d:?\d\d)?"
)
_SLASHED = re.compile(r"\b(\d\d?)/(\d\d?)/(\d{4})\b")
_EXAMPLE = "a date with the year first, such as 2027-01-31 14:00:00"


def is_day_first(lines: Iterable[str]) -> bool | None:
    """Say whether a file's dates are like 31/01/2027 or like 01/31/2027. None if it is unclear."""
    dates = {date for line in lines if "/" in line for date in _SLASHED.findall(line)}
    day_first = any(int(first) > 12 for first, _, _ in dates)
    month_first = any(int(second) > 12 for _, second, _ in dates)
    return None if day_first == month_first else day_first


def _day(text: str, day_first: bool | None) -> datetime:
    if match := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", text):
        year, month, day = match.groups()
    elif match := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", text):
        day, month, year = match.groups()
    elif match := re.fullmatch(r"(\d\d?)[- ]([a-z]{3})[a-z]*[- ](\d{4})", text):
        day, month, year = match[1], _MONTHS.index(match[2]) + 1, match[3]
    elif match := _SLASHED.fullmatch(text):
        if day_first is None:
            raise BadInput(f"{text!r} could begin with the day or the month. Write {_EXAMPLE}.")
        day, month, year = match.group(1, 2, 3) if day_first else match.group(2, 1, 3)
    else:
        raise ValueError(text)
    return datetime(int(year), int(month), int(day))


def parse_date(text: str, day_first: bool | None) -> float:
    """Return a date with its time of day as seconds since 1970. The default time zone is UTC."""
    with suppress(ValueError, OverflowError):
        if match := _MOMENT.fullmatch(text.lower()):
            hour = int(match["hour"])
            if match["half"]:
                hour = hour % 12 + (12 if match["half"] == "pm" else 0)
            offset = match["zone"] not in (None, "z", "utc")
            zone = datetime.strptime(match["zone"], "%z").tzinfo if offset else timezone.utc
            day = _day(match["date"], day_first)
            start = day.replace(hour=hour, minute=int(match["minute"]), tzinfo=zone)
            return start.timestamp() + float((match["second"] or "0").replace(",", "."))
    raise BadInput(f"{text[:40]!r} is not a time. Write a number of seconds, or {_EXAMPLE}.")
