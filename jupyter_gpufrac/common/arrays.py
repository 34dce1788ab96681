"""The indices of a job array, as Slurm's users write them."""

from __future__ import annotations

import re

from ..errors import BadInput

LARGEST_ARRAY = 10_000
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_HOW = "Write a range such as 0-49, a list such as 1,5,9, or 0-49%4 to run four at a time."


def check_size(count: int) -> None:
    """Refuse an array of so many jobs, if that is too many."""
    if count > LARGEST_ARRAY:
        raise BadInput(
            f"That would be {count:,} jobs, and an array can have at most {LARGEST_ARRAY:,}. "
            "Give each job more of the work."
        )


def parse_array(text: str) -> tuple[list[int], int]:
    """Return the indices, and how many jobs may run at once. 0 means any number."""
    typed = "".join(text.split()).strip("[]")
    ranges, percent, at_once = typed.partition("%")
    if percent and not re.fullmatch("0*[1-9][0-9]{0,8}", at_once):
        raise BadInput(f"{text[:40]!r} needs a number above 0 after the %. {_HOW}")
    indices: dict[int, None] = {}
    for part in ranges.split(","):
        found = _RANGE.fullmatch(part)
        if not found:
            raise BadInput(f"{text[:40]!r} is not a list of array indices. {_HOW}")
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if last < first or not step:
            raise BadInput(f"The range {part} is empty. {_HOW}")
        numbers = range(first, last + 1, step)
        check_size(len(indices) + len(numbers))
        indices.update(dict.fromkeys(numbers))
    return list(indices), int(at_once or 0)
