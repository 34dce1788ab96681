"""A file for each restore in flight, in which the helper notes how far it has come.

The driver shows a process that a restore has ruined as checkpointed still, so only this can tell.
"""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from ...gpu.helper import BEGUN, NOT_BEGUN


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "restores"
        self.folder.mkdir(0o700, exist_ok=True)

    def keep_only(self, pids: Container[int]) -> None:
        for note in self.folder.iterdir():
            if not (note.name.isdecimal() and int(note.name) in pids):
                note.unlink()

    def open(self, pid: int) -> None:
        (self.folder / str(pid)).write_bytes(NOT_BEGUN)

    def close(self, pid: int) -> None:
        with suppress(OSError):
            (self.folder / str(pid)).unlink()

    def outcome(self, pid: int) -> bytes:
        try:
            return (self.folder / str(pid)).read_bytes()
        except OSError:
            return BEGUN
