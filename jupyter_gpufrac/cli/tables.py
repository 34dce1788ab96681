"""Tables for a terminal, in which whatever users wrote stays text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ..clients.job_wording import job_table
from ..clients.wire import Job
from ..common.text import printable

if TYPE_CHECKING:  # rich takes a while to import, and `--json` does without it
    from rich.table import Table


def table(columns: str, rows: Iterable[Sequence[object]], one_line: bool = False) -> "Table":
    """Make a table for the terminal. `columns` has the headings, with commas between them."""
    from rich.table import Table
    from rich.text import Text

    made = Table(box=None, pad_edge=False)
    for column in columns.split(","):
        made.add_column(column, overflow="ellipsis" if one_line else "fold", no_wrap=one_line)
    for row in rows:
        made.add_row(*(Text(printable(cell)) for cell in row))
    return made


def show_table(columns: str, rows: Iterable[Sequence[object]], if_empty: str) -> None:
    """Print a table, or a sentence if it has no rows."""
    from rich.console import Console

    made, console = table(columns, rows), Console()
    if not console.is_terminal:
        console.width = 4096  # one row, one line
    console.print(made if made.rows else if_empty)


def show_jobs(jobs: Sequence[Job], expand: bool = False) -> None:
    """Print a table of jobs, in which each array is one row unless `expand` is true."""
    headings, rows = job_table(jobs, expand)
    show_table(",".join(headings).upper(), rows, "No jobs.")
