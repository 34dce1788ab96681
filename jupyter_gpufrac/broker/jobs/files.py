"""A job's log and exit file, and the runner that writes them. These calls block."""

import errno
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...clients.http import LOG_PIECE
from ...common import environment
from ...policy.jobs.life_cycle import Stage
from ..settings import Options
from ..store.records import JobRecord
from .runner import NOT_BEGUN, TAIL

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
STUB = 2048  # the bytes that are kept from the end of a log that has had to make room
CUT = b"gpufrac: the rest of this log was deleted to make room for newer ones (Broker.max_logs)\n"


def _cut_short(log: Path) -> int:
    """Returns its new size."""
    with suppress(OSError), log.open("r+b") as file:
        file.seek(-STUB, os.SEEK_END)
        end = file.read()
        file.seek(0)
        return file.truncate(file.write(CUT + end))
    return 0


class JobFiles:
    """Keeps the folder of job logs within its limits."""

    def __init__(self, options: Options, jobs: Iterable[JobRecord]) -> None:
        self._folder = options.state_dir / "jobs"
        self._folder.mkdir(0o700, exist_ok=True)
        self._folder.chmod(0o700)
        self._max_log = options.max_log
        self._max_logs = options.max_logs
        self._lock = threading.Lock()
        self._open: dict[Path, int] = {}  # the most that each running job's log may come to
        self._closed: dict[Path, int] = {}  # the sizes of the others, oldest first
        for job in jobs:
            if job.stage is Stage.RUNNING and not job.foreground:
                self._open[self._path(job, "log")] = self._max_log + min(self._max_log, TAIL)
            elif job.runner:
                self.close_log(job)

    def _path(self, job: JobRecord, suffix: str) -> Path:
        return self._folder / f"{job.id}.{suffix}"

    def make_room_for_log(self, job: JobRecord) -> int:
        """Cut the oldest logs short, as far as is needed. Returns how much this job may write.

        A job gets at most half of what running jobs have left, so that there is some for the next.
        """
        log = self._path(job, "log")
        with self._lock:
            self._closed.pop(log, None)
            half = (self._max_logs - sum(self._open.values())) // 2
            most = max(STUB // 2, min(self._max_log, max(half // 2, half - TAIL)))
            self._open[log] = most + min(most, TAIL)
            excess = sum(self._open.values()) + sum(self._closed.values()) - self._max_logs
            for old, size in self._closed.items():
                if excess > 0 and size > STUB + len(CUT):
                    self._closed[old] = _cut_short(old)
                    excess -= size - self._closed[old]
        return most

    def close_log(self, job: JobRecord) -> None:
        log = self._path(job, "log")
        with self._lock, suppress(OSError):
            self._open.pop(log, None)
            self._closed[log] = log.stat().st_size

    def is_disk_full(self) -> bool:
        """Say whether the disk lacks the room for a new job's files and a little output."""
        try:
            with tempfile.TemporaryFile(dir=self._folder) as trial:
                trial.write(bytes(TAIL))
        except OSError as error:
            return error.errno in NO_SPACE
        return False

    def start_runner(self, job: JobRecord) -> "subprocess.Popen[bytes]":
        self._path(job, "exit").write_bytes(NOT_BEGUN)  # which takes its room on the disk, too
        with self._path(job, "log").open("ab") as log:  # the broker adds lines of its own
            if not job.restarts:
                log.truncate(0)
            return subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.runner", self._path(job, "exit")],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd="/",
                env=environment.without_claim(os.environ),
                start_new_session=True,
            )

    def append(self, job: JobRecord, line: str) -> None:
        if not job.foreground:
            with suppress(OSError), self._path(job, "log").open("a") as log:
                log.write(f"gpufrac: {line}\n")

    def read(self, job: JobRecord, suffix: str, offset: int = 0) -> bytes:
        with suppress(OSError), self._path(job, suffix).open("rb") as file:
            file.seek(offset if offset >= 0 else max(0, file.seek(0, os.SEEK_END) + offset))
            return file.read(LOG_PIECE)
        return b""

    def exit_time(self, job: JobRecord) -> float | None:
        """Return when a job's runner last wrote to its exit file."""
        with suppress(OSError):
            return self._path(job, "exit").stat().st_mtime
        return None

    def remove(self, job: JobRecord) -> None:
        with self._lock:
            self._closed.pop(self._path(job, "log"), None)
        for suffix in ("log", "exit"):
            self._path(job, suffix).unlink(missing_ok=True)
