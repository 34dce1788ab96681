"""Reads a CSV file as people save it, and names the line and column of whatever is unclear."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NoReturn, TypeVar

from ..common.units import parse_duration
from ..errors import BadInput
from .dates import is_day_first, parse_date

T = TypeVar("T")
MOST_BYTES, MOST_ROWS, HEADER_WITHIN = 2**29, 5_000_000, 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DAY_COUNT = re.compile(r"[45]\d{4}[.,]\d{5,}")  # as a spreadsheet keeps a date
_SPACED = re.compile(r"[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?")
_BLANK = ",;| \t\r\n"
_TOTALS = ("total", "totals", "grand total", "sum")


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


@cache
def _keys(alternatives: str) -> list[str]:
    return [_key(name) for name in alternatives.split(" or ")]


@dataclass(frozen=True)
class Table:
    """A file's kind, and where its columns are."""

    path: Path
    kind: str
    delimiter: str
    has_quoted_names: bool
    names: list[str]  # as they are written
    columns: dict[str, int]
    day_first: bool | None = None  # in dates such as 01/02/2027, if the file shows which

    @cached_property
    def width(self) -> int:
        return max(self.columns.values()) + 1

    @property
    def is_unquoted(self) -> bool:
        """Slurm separates cells with `|`, and never puts quotes around one."""
        return self.delimiter == "|" and not self.has_quoted_names

    def column(self, name: str) -> int | None:
        """Return where a column is. Of `Elapsed or ElapsedRaw`, the first that the file has."""
        keys = (key for key in _keys(name) if key in self.columns)
        return next((self.columns[key] for key in keys), None)

    def has(self, name: str) -> bool:
        return self.column(name) is not None


@dataclass(frozen=True)
class Row:
    """One line of a file. Reading a cell that is wrong raises an error that says where it is."""

    table: Table
    line: int
    cells: list[str]

    def fail(self, name: str, problem: str) -> NoReturn:
        index = self.table.column(name)
        assert index is not None
        where = f"{self.table.path}, line {self.line}, column {index + 1}"
        raise BadInput(f"{where} ({self.table.names[index].strip()}): {problem}")

    def text(self, name: str) -> str:
        index = self.table.column(name)
        return "" if index is None or index >= len(self.cells) else self.cells[index].strip()

    def number(self, name: str) -> float:
        """Read a number, 0 or more. A decimal comma is accepted where it is unambiguous."""
        text = self.text(name)
        if _SPACED.fullmatch(text):
            text = "".join(text.split())
        if not _NUMBER.fullmatch(text):
            shown = f"{text[:40]!r} is not a number" if text else "the cell is empty"
            self.fail(name, f"{shown}. Write a plain number, such as 1500 or 0.25.")
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped[1] == "," or self.table.delimiter == ";"):
            either = f"{re.sub('[.,]', '', text)} or {text.replace(',', '.')}0"
            self.fail(name, f"{text!r} could be read in two ways. Write {either}.")
        value = float(text.replace(",", "."))
        if not 0 <= value < 1e15:
            self.fail(name, f"{text[:40]} is negative or too large. Correct it, or delete the row.")
        return value

    def whole(self, name: str) -> int:
        value = self.number(name)
        if value != math.floor(value):
            self.fail(
                name, f"{self.text(name)} is not a whole number. Correct it, or delete the row."
            )
        return int(value)

    def duration(self, name: str, unit: float = 1) -> float:
        """Read a length of time, in seconds. A bare number is that many times `unit`."""
        if re.search("[smhd:]", self.text(name).lower()):
            return self.parsed(name, parse_duration)
        return unit * self.number(name)

    def moment(self, name: str) -> tuple[bool, float]:
        """Return whether a time is a date, and its seconds. The default time zone is UTC."""
        text = self.text(name)
        if _DAY_COUNT.fullmatch(text):
            self.fail(
                name,
                f"{text} looks like a spreadsheet's number for a date. "
                "Format the column as 2027-01-31 14:00:00. If it is seconds, round it.",
            )
        if _NUMBER.fullmatch(text) or _SPACED.fullmatch(text):
            return False, self.number(name)
        return True, self.parsed(name, lambda date: parse_date(date, self.table.day_first))

    def parsed(self, name: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text(name))
        except BadInput as error:
            self.fail(name, str(error))


class Clock:
    """Reads the times of one file, which must be all dates or all seconds."""

    def __init__(self) -> None:
        self._dates: bool | None = None

    def __call__(self, row: Row, name: str) -> float:
        is_date, seconds = row.moment(name)
        if self._dates not in (None, is_date):
            row.fail(name, "some times are dates and some are seconds. Write them all in one way.")
        self._dates = is_date
        return seconds


def read_bytes(path: Path, most: int = MOST_BYTES + 1) -> bytes:
    """Read up to `most` bytes of a file, which may be gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            return (gzip.GzipFile(fileobj=file) if packed else file).read(most)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot read {path} ({cause}). Check its name and its contents.") from None


def _lines(path: Path) -> list[str]:
    data = read_bytes(path)
    if len(data) > MOST_BYTES:
        raise BadInput(f"{path} is larger than {MOST_BYTES >> 20} MiB. Replay a part of it.")
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # Only names can be in another encoding, and those need only stay distinct.
    return io.StringIO(data.decode(encoding, "backslashreplace"), newline="").readlines()


def _possible_headers(path: Path, lines: list[str]) -> Iterator[tuple[int, Table]]:
    """Yield each of the first lines as a header, split at each delimiter in turn."""
    filled = [(n, line) for n, line in enumerate(lines[:1000], 1) if line.strip(_BLANK)]
    for number, whole in filled[:HEADER_WITHIN]:
        line = whole[:10_000].replace("\0", "")
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = {_key(name): index for index, name in enumerate(names) if name.strip()}
            yield number, Table(path, "", delimiter, '"' in line, names, columns)


def _check_names_differ(table: Table, number: int) -> None:
    for index, name in enumerate(table.names):
        last = table.columns.get(_key(name), index)
        if _key(name) and last != index:
            raise BadInput(
                f"{table.path}, line {number}, column {last + 1}: two columns are called "
                f"{name.strip()!r}. Rename or delete one of them."
            )


def _find_header(
    path: Path, lines: list[str], kinds: Mapping[str, Sequence[str]], advice: str
) -> tuple[Table, int]:
    most_found, nearest = 0, ""
    for number, table in _possible_headers(path, lines):
        for kind, needed in kinds.items():
            missing = [name for name in needed if not table.has(name)]
            if not missing:
                _check_names_differ(table, number)
                return replace(table, kind=kind), number
            if len(needed) - len(missing) > most_found:
                most_found = len(needed) - len(missing)
                first_choices = (name.partition(" or ")[0] for name in missing)
                nearest = f" Line {number} lacks {', '.join(first_choices)}."
    advice = advice or f"It needs the columns {', '.join(next(iter(kinds.values())))}."
    raise BadInput(f"{path} has no header that gpufrac knows.{nearest} {advice}")


def _rows(table: Table, lines: list[str], header: int) -> Iterator[Row]:
    reader = csv.reader(
        lines[header:],
        delimiter=table.delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_NONE if table.is_unquoted else csv.QUOTE_MINIMAL,
    )
    line, found = header + 1, False
    try:
        for cells in reader:
            # Files that have been joined together repeat their header.
            if any(cell.strip() for cell in cells) and cells != table.names:
                found = True
                yield Row(table, line, cells)
            line = header + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{table.path}, line {line}: {error}. Check its quotes.") from None
    if not found:
        raise BadInput(f"{table.path} has no rows under its header on line {header}.")


def _checked(row: Row, last_line: int) -> Row:
    table = row.table
    if row.line == last_line and row.cells[0].strip(" :").lower() in _TOTALS:
        raise BadInput(
            f"{table.path}, line {row.line}: this looks like a row of totals. Delete it, "
            f"or change {row.cells[0].strip()!r} if it is an ordinary row."
        )
    if any(cell.strip() for cell in row.cells[table.width :]):
        raise BadInput(
            f"{table.path}, line {row.line}, column {table.width + 1}: this row has more cells "
            f"than the header. Put quotes around any value that contains {table.delimiter!r}."
        )
    return row


def read_table(
    path: Path, kinds: Mapping[str, Sequence[str]], advice: str = "", ragged: str = ""
) -> tuple[Table, Iterator[Row]]:
    """Find which of `kinds` a file is, by the columns that each needs, and read its rows.

    `advice` says what to do about a file of no known kind. Rows with too many cells are refused,
    except in the kind `ragged`, whose reader deals with them.
    """
    lines = _lines(path)
    if len(lines) > MOST_ROWS:
        raise BadInput(f"{path} has more than {MOST_ROWS:,} lines. Replay a part of it.")
    table, header = _find_header(path, lines, kinds, advice)
    table = replace(table, day_first=is_day_first(lines[header:]))
    rows = _rows(table, lines, header)
    if table.kind == ragged and table.is_unquoted:
        return table, rows
    last_line = next(n for n in range(len(lines), 0, -1) if lines[n - 1].strip(_BLANK))
    return table, (_checked(row, last_line) for row in rows)
