"""`gpufrac usage`."""

import json
import re
import sys
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ..clients.http import Client
from ..clients.usage_files import MEASURES, write_usage
from ..common.text import printable
from ..common.units import parse_duration
from ..errors import BadInput
from .tables import show_table

_WHOSE = {"user": ("user",), "group": ("group",), "job": ("job", "user", "name")}


def parse_moment(text: str, end: bool) -> float:
    """Read a time. A day or a month stands for its beginning, or for its end."""
    if named := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", text.strip()):
        with suppress(ValueError, OverflowError):
            moment = datetime(int(named[1]), int(named[2]), int(named[3] or 1))
            if end:
                moment += timedelta(days=1 if named[3] else 31)
            return max(0, (moment if named[3] else moment.replace(day=1)).timestamp())
    if ":" not in text:  # 14:00:00 would be taken for fourteen hours ago
        with suppress(BadInput):
            return max(0, time.time() - parse_duration(text))
    raise BadInput(
        f"{text[:40]!r} is not a time. Give a date with the year first (2027-01-31), a month "
        "(2027-01), or how long ago (7d)."
    )


def usage(arguments: Namespace) -> None:
    """Run `gpufrac usage`."""
    since = parse_moment(arguments.since, end=False) if arguments.since else None
    until = parse_moment(arguments.until, end=True) if arguments.until else None
    if since is not None and until is not None and since >= until:
        raise BadInput("--since is not before --until. Swap them.")
    query = {"by": arguments.by, "per": arguments.per, "user": arguments.user}
    rows: list[Mapping[str, Any]] = [*Client().usage(since=since, until=until, **query)]
    names = ("period", *_WHOSE[arguments.per])
    if arguments.json:
        print(json.dumps(rows, indent=2))
    elif arguments.csv:
        write_usage(sys.stdout, names, rows)
    else:
        _show(names, rows)


def _show(names: tuple[str, ...], rows: list[Mapping[str, Any]]) -> None:
    totals = {measure: sum(row[measure] for row in rows) for measure in MEASURES}
    adds_up = "group" not in names  # someone who is in two groups counts in both
    total = {**dict.fromkeys(names, ""), "period": "total", **totals}
    shown = [*rows, total] if len(rows) > 1 and adds_up else rows
    show_table(
        ",".join([*names, *MEASURES]).upper().replace("_", " "),
        ([*(row[n] for n in names), *(f"{row[m]:.3f}" for m in MEASURES)] for row in shown),
        "No GPU use was recorded in that time.",
    )
    if rows:
        print("\nIn GPU-hours: one is all of a GPU's memory for an hour.")
    if totals["used"] and adds_up:
        idle, used = totals["idle"], totals["used"]
        print(
            f"{idle:.3f} of the {used:.3f} GPU-hours that were used ({idle / used:.0%}) were in "
            "idle processes."
        )
    unused = dict.fromkeys(printable(row[names[1]]) for row in rows if row["never_used"])
    if unused:
        print(f"These had a guarantee, but never used it: {', '.join(unused)}.")
