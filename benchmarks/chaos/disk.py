"""A small disk for the broker's state, which some other program fills now and then."""

import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jupyter_gpufrac.broker.store.ledger import UNWRITABLE
from jupyter_gpufrac.errors import GPUFracError


class Disk:
    def __init__(self, folder: Path, is_our_own: bool) -> None:
        self.folder, self.is_our_own = folder, is_our_own
        self._file = folder / "filler"
        self._filler = threading.Thread()

    @property
    def is_full(self) -> bool:
        return self._filler.is_alive()

    def fill(self, seconds: float) -> None:
        """Take every byte that is free, or comes free, for this long."""
        assert self.is_our_own
        if not self.is_full:
            self._filler = threading.Thread(target=self._keep_full, args=[seconds], daemon=True)
            self._filler.start()

    def _keep_full(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        with self._file.open("wb") as file:
            while time.monotonic() < until:
                time.sleep(0.01)
                with suppress(OSError):  # the broker has just taken some of it, or none is free
                    end = os.fstat(file.fileno()).st_size
                    os.posix_fallocate(file.fileno(), end, shutil.disk_usage(self._file).free)
        self._file.unlink()

    @contextmanager
    def may_refuse(self, tally: Counter[str]) -> Iterator[None]:
        """Accept that new work is refused, but only while the disk is full."""
        was_full = self.is_full
        try:
            yield
        except GPUFracError as error:
            if str(error) != UNWRITABLE or not (was_full or self.is_full):
                raise
            tally["requests refused on a full disk"] += 1


@contextmanager
def small_disk(folder: Path) -> Iterator[Disk]:
    """Mount a disk at `folder`, if the run may. Any other disk must not be filled."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "none", str(folder)]
    if subprocess.run(mount, stderr=subprocess.DEVNULL).returncode:
        yield Disk(folder, is_our_own=False)
        return
    try:
        yield Disk(folder, is_our_own=True)
    finally:
        subprocess.run(["umount", "--lazy", str(folder)], check=True)
