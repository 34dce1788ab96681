"""A file that keeps disk space for the ledger, so that owners can be resumed when the disk is full.

It is given up piece by piece, since whatever has filled the disk would take all that came free.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LARGEST, SMALLEST_PIECE = 32 * 2**20, 2**14


class SpareSpace:
    """The file that keeps the space."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "spare-space"
        self._whole = min(LARGEST, shutil.disk_usage(folder).total // 8)
        self.is_short = True
        self.refill()

    def refill(self) -> None:
        """Take the space back, if the disk has plenty again."""
        with suppress(OSError), open(self._file, "ab", opener=_private) as file:
            missing = self._whole - file.tell()
            if 0 < 2 * missing < shutil.disk_usage(self._file).free:
                os.posix_fallocate(file.fileno(), 0, self._whole)
            self.is_short = os.fstat(file.fileno()).st_size < self._whole

    def tries(self) -> Iterator[None]:
        """Yield for a first try at a write, and for another after each piece, while any is left.

        Most writes are small. The pieces double, so that a large one gets its room in the end.
        """
        yield
        self.is_short, piece = True, SMALLEST_PIECE
        while self._give_up(piece):
            yield
            piece *= 2

    def _give_up(self, piece: int) -> bool:
        with suppress(OSError):
            size = self._file.stat().st_size
            os.truncate(self._file, max(0, size - piece))
            return size > 0
        return False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
