"""Who the processes with no claim belong to, and when they last worked. It only looks.

Under `Broker.mode = "observe"` that is every process.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from ...gpu.nvml import Work
from ...policy.admission.quotas import user_of
from ..settings import Options
from ..system import clock, procfs
from ..system.accounts import account_name

UNKNOWN = "(unknown)"  # it is in another pid namespace, or /proc hides it


@dataclass
class Outsider:
    """A process with no claim, as its use is metered. It is not stored."""

    user: str
    used: int
    worked_at: float
    seen_at: float  # first, as a time of day


class Outsiders:
    """Keeps the outsiders, by GPU and pid."""

    def __init__(self, options: Options) -> None:
        self._accounts = options.accounts
        self.found: dict[tuple[str, int], Outsider] = {}

    async def _owner_of(self, pid: int) -> str:
        # If NVML's pids are not ours, this one may belong to a process that uses no GPU.
        unrelated = procfs.has_loaded(pid, "libcuda.so") is False
        uid = None if unrelated else procfs.uid_of(pid)
        return user_of(UNKNOWN if uid is None else await account_name(uid), self._accounts)

    async def review(self, sizes: Mapping[tuple[str, int], int]) -> None:
        """Take in the memory that each process with no claim has now."""
        found = {}
        for (gpu, pid), used in sizes.items():
            outsider = self.found.get((gpu, pid))
            if outsider is None:
                outsider = Outsider(await self._owner_of(pid), 0, 0, time.time())
            if outsider.used != used:  # an allocation is work too
                outsider.used = used
                outsider.worked_at = time.monotonic()
            found[gpu, pid] = outsider
        self.found = found

    def note_work(self, uuid: str, worked: dict[int, Work] | None, busy: float | None) -> None:
        """Where NVML does not say who computes, nobody is called idle while the GPU is busy."""
        here = {pid: outsider for (gpu, pid), outsider in self.found.items() if gpu == uuid}
        if worked is None:
            worked = {} if busy == 0 else dict.fromkeys(here, Work(time.time(), 0))
        for pid in here.keys() & worked.keys():
            here[pid].worked_at = max(here[pid].worked_at, clock.monotonic_at(worked[pid].at))
