"""Real cgroups that leave a borrower too little host RAM to be parked. They need cgroup v1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from jupyter_gpufrac.gpu.host import CGROUPS, SPARE_RAM

from .programs import GiB

AMPLE = 4 * GiB


class Cgroup:
    """The memory limit of one program, which takes `size` bytes of GPU memory."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._size = folder, size
        folder.mkdir()
        self.widen()

    def around(self, command: list[str]) -> list[str]:
        script = 'echo $$ >"$0" && exec "$@"'
        return ["sh", "-c", script, str(self._folder / "cgroup.procs"), *command]

    def widen(self) -> None:
        (self._folder / "memory.limit_in_bytes").write_text(str(AMPLE))

    def narrow(self) -> None:
        """Leave less than the broker asks for, but enough for a park that has already begun."""
        (self._folder / "memory.limit_in_bytes").write_text(str(self._size + SPARE_RAM // 2))


class Cgroups:
    def __init__(self, parent: Path) -> None:
        self._parent, self._numbers = parent, count()

    def ample(self, size: int) -> Cgroup:
        return Cgroup(self._parent / str(next(self._numbers)), size)

    def too_small(self, size: int) -> Cgroup:
        (cgroup := self.ample(size)).narrow()
        return cgroup


@contextmanager
def own_cgroups() -> Iterator[Cgroups | None]:
    """Yield cgroups below the run's own, or None if it may not make any."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {name: path for _, names, path in rows for name in names.split(",")}
    try:
        (parent := Path(f"{CGROUPS}/memory{own['memory']}/gpufrac-chaos-{os.getpid()}")).mkdir()
    except (KeyError, OSError):
        yield None
        return
    try:
        yield Cgroups(parent)
    finally:
        for folder in sorted(parent.glob("**/"), reverse=True):
            with suppress(OSError):  # a process that was killed may not have left yet
                folder.rmdir()
