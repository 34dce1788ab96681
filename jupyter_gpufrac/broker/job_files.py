"""A job's log and exit file, and the shepherd that writes them. These calls block."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .. import environment
from .records import JobRecord
from .shepherd import NOT_BEGUN

LOG_PIECE = 2**20


class JobFiles:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "jobs"
        self._folder.mkdir(0o700, exist_ok=True)
        self._folder.chmod(0o700)

    def _path(self, job: JobRecord, suffix: str) -> Path:
        return self._folder / f"{job.id}.{suffix}"

    def start_shepherd(self, job: JobRecord) -> "subprocess.Popen[bytes]":
        self._path(job, "exit").write_bytes(NOT_BEGUN)  # which takes its room on the disk, too
        with self._path(job, "log").open("ab") as log:  # the broker adds lines of its own
            if not job.restarts:
                log.truncate(0)
            return subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.shepherd", self._path(job, "exit")],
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

    def remove(self, job: JobRecord) -> None:
        for suffix in ("log", "exit"):
            self._path(job, suffix).unlink(missing_ok=True)
