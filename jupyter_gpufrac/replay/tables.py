"""Reads a CSV file as people save it, and names the line and column of whatever is unclear."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import NoReturn, TypeVar

from ..errors import BadInput

T = TypeVar("T")
MOST_BYTES, MOST_ROWS, HEADER_WITHIN = 2**29, 5_000_000, 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DAY_COUNT = re.compile(r"[45]\d{4}[.,]\d{5,}")  # as a spreadsheet keeps a date
_TIME = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]"
    r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(Z|UTC|[-+]\d\d:?\d\d)?"
)


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


@dataclass(frozen=True)
class Table:
    """A file's kind, and where its columns are."""

    path: Path
    kind: str
    delimiter: str
    names: list[str]  # as they are written
    columns: dict[str, int]


@dataclass(frozen=True)
class Row:
    """One line of a file. Reading a cell that is wrong raises an error that says where it is."""

    table: Table
    line: int
    cells: list[str]

    def fail(self, name: str, problem: str) -> NoReturn:
        index = self.table.columns[_key(name)]
        where = f"{self.table.path}, line {self.line}, column {index + 1}"
        raise BadInput(f"{where} ({self.table.names[index].strip()}): {problem}")

    def text(self, name: str) -> str:
        index = self.table.columns.get(_key(name))
        return "" if index is None or index >= len(self.cells) else self.cells[index].strip()

    def number(self, name: str) -> float:
        """0 or more. A decimal comma is taken as that, unless it could be grouping thousands."""
        text = self.text(name)
        if not _NUMBER.fullmatch(text):
            shown = f"{text[:40]!r} is not a number" if text else "it is empty"
            self.fail(name, f"{shown}. Write digits alone, as in 1500 or 0.25.")
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped[1] == "," or self.table.delimiter == ";"):
            either = f"{re.sub('[.,]', '', text)} or {text.replace(',', '.')}0"
            self.fail(name, f"{text!r} could be read in two ways. Write {either}.")
        value = float(text.replace(",", "."))
        if not 0 <= value < 1e15:
            self.fail(name, f"{text[:40]} is negative, or far too large. Mend it.")
        return value

    def whole(self, name: str) -> int:
        value = self.number(name)
        if value != math.floor(value):
            self.fail(name, f"{self.text(name)} is not a whole number. Mend it.")
        return int(value)

    def moment(self, name: str) -> tuple[bool, float]:
        """Whether it is a date, and its seconds. With no zone, a date is taken as UTC."""
        text = self.text(name)
        if _DAY_COUNT.fullmatch(text):
            self.fail(name, f"{text} may be a spreadsheet's date. Write it as one, or round it.")
        if _NUMBER.fullmatch(text):
            return False, self.number(name)
        with suppress(ValueError, OverflowError):
            if match := _TIME.fullmatch(text):
                year, month, day, hour, minute = map(int, match.groups()[:5])
                zone = (
                    datetime.strptime(match[7].replace("UTC", "Z"), "%z").tzinfo
                    if match[7]
                    else None
                )
                start = datetime(year, month, day, hour, minute, tzinfo=zone or timezone.utc)
                return True, start.timestamp() + float((match[6] or "0").replace(",", "."))
        self.fail(name, f"{text[:40]!r} is not a time. Write seconds, or 2027-01-31 14:00:00.")

    def parsed(self, name: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text(name))
        except BadInput as error:
            self.fail(name, str(error))


def read_bytes(path: Path, most: int = MOST_BYTES + 1) -> bytes:
    """Read up to `most` bytes of a file, which may be gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            return (gzip.GzipFile(fileobj=file) if packed else file).read(most)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot read {path} ({cause}). Check the file.") from None


def _lines(path: Path) -> list[str]:
    data = read_bytes(path)
    if len(data) > MOST_BYTES:
        raise BadInput(f"{path} is over {MOST_BYTES >> 20} MiB. Replay a part of it.")
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # Only names can be in another encoding, and those need only stay distinct.
    return io.StringIO(data.decode(encoding, "backslashreplace"), newline="").readlines()


def _find_header(
    path: Path, lines: list[str], kinds: Mapping[str, Sequence[str]]
) -> tuple[Table, int]:
    nearest: tuple[int, str] = 0, ""
    filled = [
        (number, line) for number, line in enumerate(lines[:1000], 1) if line.strip(",; \t\r\n")
    ]
    for number, line in filled[:HEADER_WITHIN]:
        for delimiter in ",;\t":
            names = next(
                csv.reader(
                    [line[:10_000].replace("\0", "")], delimiter=delimiter, skipinitialspace=True
                )
            )
            keys = list(map(_key, names))
            for kind, needed in kinds.items():
                missing = [name for name in needed if _key(name) not in keys]
                if missing:
                    lack = f" Line {number} lacks {', '.join(missing)}."
                    nearest = max(nearest, (len(needed) - len(missing), lack), key=lambda n: n[0])
                elif twice := [key for key in keys if key and keys.count(key) > 1]:
                    column = len(keys) - keys[::-1].index(twice[0])
                    raise BadInput(
                        f"{path}, line {number}, column {column}: that name is there twice."
                    )
                else:
                    return Table(
                        path, kind, delimiter, names, {k: i for i, k in enumerate(keys)}
                    ), number
    known = "; ".join(f"{', '.join(needed)} ({kind})" for kind, needed in kinds.items())
    raise BadInput(f"{path} has no header that is known.{nearest[1]} It needs the columns {known}.")


def read_table(path: Path, kinds: Mapping[str, Sequence[str]]) -> tuple[str, Iterator[Row]]:
    """Which of `kinds` it is, by the columns that each needs, and the rows that are not empty."""
    lines = _lines(path)
    if len(lines) > MOST_ROWS:
        raise BadInput(f"{path} has over {MOST_ROWS:,} lines. Replay a part of it.")
    table, header = _find_header(path, lines, kinds)
    width = max(index for index, name in enumerate(table.names) if name.strip()) + 1

    def rows() -> Iterator[Row]:
        reader = csv.reader(
            lines[header:], delimiter=table.delimiter, skipinitialspace=True, strict=True
        )
        line, found = header + 1, False
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[width:]):
                    raise BadInput(
                        f"{path}, line {line}, column {width + 1}: more cells than names. "
                        f"Put quotes round any value that holds {table.delimiter!r}."
                    )
                if any(cell.strip() for cell in cells):
                    found = True
                    yield Row(table, line, cells)
                line = header + reader.line_num + 1
        except csv.Error as error:
            raise BadInput(f"{path}, line {line}: {error}. Check its quotes.") from None
        if not found:
            raise BadInput(f"{path} has no rows under its header on line {header}.")

    return table.kind, rows()
