"""How much more host RAM a process may take. A park charges it all that it has on the GPU."""

import math
from collections.abc import Container, Iterator
from pathlib import Path

import psutil

SPARE_RAM = 128 * 2**20  # beyond what a park takes
CGROUPS = Path("/sys/fs/cgroup")

_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file")
_V2 = ("memory.max", "memory.current", "inactive_file", "active_file")


def _headroom(group: Path, files: tuple[str, ...]) -> Iterator[int]:
    limit, usage, *cache = files
    try:
        stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        reclaimable = sum(int(stat.get(name, 0)) for name in cache)
        yield int((group / limit).read_text()) - int((group / usage).read_text()) + reclaimable
    except (OSError, ValueError):  # no such controller, or a limit of "max"
        return


def unreclaimable(group: Path) -> int:
    """Return the memory of a cgroup that the kernel could not free."""
    files = _V2 if (group / _V2[0]).exists() else _V1
    return sum(int((group / files[0]).read_text()) - left for left in _headroom(group, files))


def cgroup_headroom(membership: str, root: Path, elastic: Container[Path] = ()) -> Iterator[int]:
    """For each limited cgroup that `membership`, a /proc/PID/cgroup, is in or under."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, files = (root / "memory", _V1) if controllers else (root, _V2)
        relative = Path(path.lstrip("/"))
        for group in (relative, *relative.parents):
            if (mount / group).parent not in elastic:
                yield from _headroom(mount / group, files)


def ram_in_all() -> int:
    """Return all the RAM that the machine has."""
    return psutil.virtual_memory().total - SPARE_RAM


def ram_available() -> int:
    """Return the RAM that the machine has available now."""
    return psutil.virtual_memory().available


def cgroup_ram_of(pid: int, elastic: Container[Path] = ()) -> float:
    """Return the RAM that a process's cgroups have left under their limits.

    The limits of cgroups just below those in `elastic` will be raised, and do not count.
    """
    try:
        membership = Path(f"/proc/{pid}/cgroup").read_text()
    except OSError:
        membership = ""
    return min(cgroup_headroom(membership, CGROUPS, elastic), default=math.inf)


def ram_available_to(pid: int, elastic: Container[Path] = ()) -> int:
    """Return the RAM that a process could take now, given the machine and its cgroups."""
    return int(min(ram_available(), cgroup_ram_of(pid, elastic)))
