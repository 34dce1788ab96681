"""The ledger: an SQLite file from which the next broker picks up.

docs/reference/formats.md has its format.

One thread does all the writing, in the order asked, so the event loop never waits for a disk.
"""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, fields
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...errors import GPUFracError
from ...policy.admission.bookings import Booking
from ..system.log import log
from .fields import from_stored
from .records import (
    ClaimRecord,
    GpuRecord,
    JobRecord,
    NodeRecord,
    ProcessRecord,
    TicketRecord,
)
from .spare_space import SpareSpace

VERSION = 1
TABLES = {
    ClaimRecord: "claims",
    ProcessRecord: "processes",
    JobRecord: "jobs",
    GpuRecord: "gpus",
    NodeRecord: "node",
    Booking: "bookings",
    TicketRecord: "tickets",
}
HISTORY_TABLES = (
    "events (time REAL, kind TEXT, gpu TEXT, user TEXT, claim TEXT, size INTEGER, seconds REAL)",
    "event_details (time REAL, kind TEXT, gpu TEXT, user TEXT, claim TEXT, size INTEGER, "
    "seconds REAL, why TEXT, cause TEXT, for_user TEXT, PRIMARY KEY (time, claim, kind)) "
    "WITHOUT ROWID",
    "usage (hour INTEGER, user TEXT, guaranteed REAL, used REAL, lent REAL, borrowed REAL, "
    "idle REAL, computing REAL, PRIMARY KEY (hour, user)) WITHOUT ROWID",
    "stints (holder TEXT, since REAL, until REAL, working INTEGER, user TEXT, submitted REAL, "
    "size INTEGER, gpus INTEGER, PRIMARY KEY (holder, since))",
    "usage_of (kind TEXT, hour INTEGER, id TEXT, user TEXT, name TEXT, guaranteed REAL, used REAL, "
    "lent REAL, borrowed REAL, idle REAL, computing REAL, PRIMARY KEY (kind, hour, id, user)) "
    "WITHOUT ROWID",
    "job_settings (id TEXT PRIMARY KEY, setting TEXT)",
    "move_times (gpu TEXT, kind TEXT, size INTEGER, seconds REAL)",
)

UNWRITABLE = (
    "The broker cannot write its ledger. Tell your administrator that its disk may be full."
)

# Format 1 has other names for these fields.
STORED_NAMES = {"external": "placed", "instance_uuid": "device"}
FIELD_NAMES = {stored: name for name, stored in STORED_NAMES.items()}
# The first release cannot read a record with a key that it does not know. So that an upgrade can be
# rolled back, the fields that were added since are kept in a table of their own.
ADDITIONS = "additions (kind TEXT, id TEXT, record TEXT NOT NULL, PRIMARY KEY (kind, id))"

Row = ProcessRecord | ClaimRecord | JobRecord | GpuRecord | NodeRecord | TicketRecord | Booking
Statement = tuple[str, Sequence[Sequence[object]]]
R = TypeVar("R", bound=Row)


def _to_json(row: Row, added: bool) -> str:
    chosen = (f for f in fields(row) if f.init and f.metadata.get("added", False) == added)
    stored = {STORED_NAMES.get(f.name, f.name): getattr(row, f.name) for f in chosen}
    return json.dumps(stored, default=lambda v: v.value if isinstance(v, Enum) else asdict(v))


def _from_json(kind: type[R], text: str, additions: str | None) -> R:
    stored = dict(json.loads(text)) | dict(json.loads(additions or "{}"))
    return from_stored(kind, {FIELD_NAMES.get(key, key): value for key, value in stored.items()})


def _storable(values: Sequence[object]) -> list[object]:
    """SQLite takes only UTF-8, and the name of an account can be any bytes."""
    return [
        v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values
    ]


def _may_lack_space(error: Exception) -> bool:
    """SQLite gives the second message for a quota, and if there is no room for its log's index."""
    return str(error) in ("database or disk is full", "disk I/O error")


class Ledger:
    """Writes records and history to the file, and reads them back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = ThreadPoolExecutor(1, "ledger")
        try:
            path.touch(0o600)
            path.chmod(0o600)  # one put back from a backup may be open to all
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self.spare_space = SpareSpace(path.parent)
            self._with_spare_space(self._prepare)
        except (OSError, sqlite3.Error) as error:
            if _may_lack_space(error):
                raise GPUFracError(
                    f"The ledger {path} cannot be written ({error}). Check that its disk works "
                    "and has free space, and start the broker again."
                ) from None
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> GPUFracError:
        return GPUFracError(
            f"The ledger {self._path} cannot be read ({error}). Repair it, or move it away to "
            "start with an empty one. If you move it, processes that are parked now cannot be "
            "resumed."
        )

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise GPUFracError(
                f"The ledger {self._path} has format {version}, and this gpufrac reads up to "
                f"{VERSION}. Upgrade gpufrac, or choose another Broker.state_dir."
            )
        tables = [f"{name} (id TEXT PRIMARY KEY, record TEXT NOT NULL)" for name in TABLES.values()]
        tables += [*HISTORY_TABLES, ADDITIONS]
        # NORMAL survives the death of any process; what a power cut loses died with the machine.
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
            f"BEGIN; {''.join(f'CREATE TABLE IF NOT EXISTS {table};' for table in tables)}"
            f"PRAGMA user_version = {VERSION}; COMMIT;"
        )

    def load(self, kind: type[R]) -> list[R]:
        """For start-up only: it blocks."""
        try:
            rows = self._db.execute(
                f"SELECT own.record, more.record FROM {TABLES[kind]} own LEFT JOIN additions more "
                "ON more.kind = ? AND more.id = own.id ORDER BY own.rowid",
                [TABLES[kind]],
            )
            return [_from_json(kind, *texts) for texts in rows.fetchall()]
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise self._unreadable(error) from None

    def recent_borrowing(self, hour: float) -> list[tuple[str, int, float]]:
        """Users, hours and GPU-hours from that hour on. For start-up only."""
        try:
            query = "SELECT user, hour, borrowed FROM usage WHERE hour >= ? AND borrowed > 0"
            return self._db.execute(query, [hour]).fetchall()
        except sqlite3.Error as error:
            raise self._unreadable(error) from None

    def move_times(self) -> list[tuple[str, str, int, float]]:
        """The oldest first. For start-up only."""
        try:
            return self._db.execute("SELECT * FROM move_times ORDER BY rowid").fetchall()
        except sqlite3.Error as error:
            raise self._unreadable(error) from None

    def save(self, *records: Row) -> "asyncio.Future[bool]":
        """Store records of one kind: all of them, or none.

        Await the result where the next step must not happen unless they are stored.
        """
        table = TABLES[type(records[0])]
        own = [[record.id, _to_json(record, False)] for record in records]
        more = [[table, record.id, _to_json(record, True)] for record in records]
        return self.write_together(
            (f"REPLACE INTO {table} VALUES (?, ?)", own),
            ("REPLACE INTO additions VALUES (?, ?, ?)", more),
        )

    def delete(self, record: Row) -> "asyncio.Future[bool]":
        table = TABLES[type(record)]
        return self.write_together(
            (f"DELETE FROM {table} WHERE id = ?", [[record.id]]),
            ("DELETE FROM additions WHERE kind = ? AND id = ?", [[table, record.id]]),
        )

    def write(self, statement: str, *rows: Sequence[object]) -> "asyncio.Future[bool]":
        return self.write_together((statement, rows))

    def write_together(self, *statements: Statement) -> "asyncio.Future[bool]":
        storable = [(text, [_storable(row) for row in rows]) for text, rows in statements]
        return asyncio.get_running_loop().run_in_executor(self._writer, self._execute, storable)

    def _execute(self, statements: Sequence[Statement]) -> bool:
        try:
            self._with_spare_space(partial(self._write_all, statements))
        except sqlite3.Error as error:
            log.error("Cannot write %s: %s. Is the disk full?", self._path, error)
            return False
        return True

    def _write_all(self, statements: Sequence[Statement]) -> None:
        self._db.execute("BEGIN")
        for text, rows in statements:
            self._db.executemany(text, rows)

    def _with_spare_space(self, write: Callable[[], None]) -> None:
        """Make a write and commit it, with some of the spare space if the disk is full."""
        failure = None
        for _ in self.spare_space.tries():
            if failure:
                with suppress(sqlite3.Error):  # the log's space can then be used again
                    self._db.execute("PRAGMA wal_checkpoint(RESTART)")
            try:
                with self._db:
                    return write()
            except sqlite3.Error as error:
                if not _may_lack_space(error):
                    raise
                failure = error
        assert failure
        raise failure

    async def require_space(self) -> None:
        """Refuse new work while the disk is full. What space is left is for the work in hand."""
        if self.spare_space.is_short:
            await asyncio.get_running_loop().run_in_executor(self._writer, self.spare_space.refill)
        if self.spare_space.is_short:
            raise GPUFracError(UNWRITABLE)

    async def read(self, statement: str, values: Sequence[object]) -> list[tuple[Any, ...]]:
        """After all the writes that have been asked for."""
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._writer, lambda: self._db.execute(statement, _storable(values)).fetchall()
            )
        except sqlite3.Error as error:
            raise self._unreadable(error) from None

    def close(self) -> None:
        self._writer.shutdown()
        self._db.close()
