"""GPU-hours as a CSV file, for `gpufrac usage` and the administrator's page."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from ..common.text import spreadsheet_cell

MEASURES = ("guaranteed", "used", "lent", "borrowed", "idle", "computing", "never_used")


def write_usage(file: TextIO, names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the columns that have these names, and then the hours."""
    writer = csv.writer(file)
    writer.writerow([*names, *MEASURES])
    for row in rows:
        hours = (f"{row[measure]:.6f}" for measure in MEASURES)
        writer.writerow([*(spreadsheet_cell(row[name]) for name in names), *hours])
