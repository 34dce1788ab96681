"""The values of the replays' options."""

import re
from argparse import Namespace
from collections.abc import Callable
from typing import TypeVar

from ..common.units import parse_duration
from ..errors import BadInput
from ..policy.model.share import parse_amount

T = TypeVar("T")
LONGEST = 366 * 86400


def option(arguments: Namespace, name: str, parse: Callable[[str], T]) -> T:
    """Parse one option's value. An error names the option."""
    try:
        return parse(getattr(arguments, name.replace("-", "_")))
    except BadInput as error:
        raise BadInput(f"--{name}: {error}") from None


def parse_pair(text: str) -> tuple[float, float]:
    """Parse two numbers with a comma between them."""
    number = r"(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})"
    match = re.fullmatch(rf"{number}\s*[,:-]\s*{number}", text.strip())
    if not match:
        raise BadInput(f"{text[:40]!r} is not two numbers. Put a comma between them, as in 0.2,1.")
    return float(match[1]), float(match[2])


def parse_count(text: str) -> int:
    """Parse a whole number, 0 or more."""
    if not re.fullmatch("[0-9]{1,18}", text.strip()):
        raise BadInput(f"{text[:40]!r} is not a whole number. Write 0, 1, 2 and so on.")
    return int(text)


def parse_seconds(text: str) -> float:
    """Parse a duration. A bare number is seconds, as in the broker's config."""
    seconds = float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) else parse_duration(text)
    if not 0 < seconds <= LONGEST:
        raise BadInput(f"{text[:40]!r} must be above 0 and at most a year, such as 5m or 7d.")
    return seconds


def parse_size(text: str) -> int:
    """Parse a size in bytes, which needs a unit."""
    if not re.search("[kmgt]", text.lower()):
        raise BadInput(f"{text[:40]!r} is not a size. Give a unit, as in 512GiB.")
    return parse_amount(text).size


def parse_factor(text: str) -> float:
    """Parse a number by which something is multiplied."""
    if not re.fullmatch(r"\d{1,4}(\.\d{0,9})?", text.strip()) or not 1 <= float(text) <= 1000:
        raise BadInput(f"{text[:40]!r} is not a number from 1 to 1000.")
    return float(text)
