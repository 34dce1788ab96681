"""Estimates each process's memory on a GPU for which NVML's list of processes cannot be used.

The driver takes memory that no gate counts, for modules and stacks. If that passed for an
outsider's, the broker would not know that parking its owner frees it, and a guarantee that needs
the room would fail. The driver only takes memory during a call, so growth that no gate explains is
divided among the processes that have just worked. If none has, or if the growth is larger than such
memory ever is, it belongs to an outsider.
"""

import time
from collections.abc import Collection

from ...common.units import GiB
from ...gpu.nvml import Device, Sample
from ...policy.model.state import NEVER, Phase
from ..store.records import ClaimRecord, ProcessRecord
from ..store.store import Store

# A gate reports five times a second, so figures that stay the same for this long agree.
STEADY_FOR = 0.5


def _on_the_gpu(claims: Collection[ClaimRecord], gangs: bool = False) -> list[ProcessRecord]:
    """With `gangs`, the processes of claims of several GPUs. Otherwise, all the others."""
    return [
        process
        for claim in claims
        if bool(claim.gang) == gangs
        for process in claim.processes
        if process.counted and process.phase not in (Phase.PARKED, Phase.LOST)
    ]


def _unexplained(sample: Sample, processes: list[ProcessRecord]) -> int:
    return sample.for_cuda - sum(process.used for process in processes)


def most_held_by(process: ProcessRecord, sample: Sample, claims: Collection[ClaimRecord]) -> int:
    """Return all the memory on the GPU that is not known to be another process's."""
    others = sum(other.counted for other in _on_the_gpu(claims) if other is not process)
    return max(0, sample.for_cuda - others)


class Unlisted:
    """Keeps the estimates for one GPU."""

    def __init__(self, device: Device, store: Store) -> None:
        self._store = store
        self._most_for_one = min(device.total // 10, 2 * GiB)
        self._outside: int | None = None  # the unexplained memory that is taken for outsiders'
        self._figures = (0, 0)
        self._steady_since = NEVER
        self._divided_at = NEVER

    def review(self, sample: Sample, claims: Collection[ClaimRecord]) -> None:
        """Take in a new sample, and update the estimates once the figures are steady."""
        processes, now = _on_the_gpu(claims), time.monotonic()
        if not (processes or _on_the_gpu(claims, gangs=True)):
            self._outside = _unexplained(sample, [])
            return
        figures = (sample.for_cuda, sum(process.counted for process in processes))
        moving = any(process.phase is not Phase.RUNNING for process in processes)
        if moving or figures != self._figures:
            self._figures = figures
            self._steady_since = now
        elif not sample.has_pids and now - self._steady_since >= STEADY_FOR:
            self.divide(sample, claims)

    def divide(self, sample: Sample, claims: Collection[ClaimRecord]) -> None:
        """Update the estimates. Every gate's last report must be as recent as the sample."""
        processes = _on_the_gpu(claims)
        if _on_the_gpu(claims, gangs=True) or not all(process.link for process in processes):
            return
        growth = 0 if self._outside is None else _unexplained(sample, processes) - self._outside
        workers = [p for p in processes if p.worked_at > self._divided_at - STEADY_FOR]
        if 0 < growth <= sum(max(0, self._most_for_one - p.excess) for p in workers):
            for process in workers:
                self._store.update(process, excess=process.excess + growth // len(workers))
        # A fall comes off the estimates first, so that an error does not stay with a user.
        for process in sorted(processes, key=lambda p: p.worked_at, reverse=True):
            returned = min(process.excess, max(0, -growth))
            self._store.update(process, excess=process.excess - returned)
            growth += returned
        self._outside = _unexplained(sample, processes)
        self._divided_at = time.monotonic()

    def of_gangs(self, sample: Sample, claims: Collection[ClaimRecord]) -> int:
        """What a claim of several whole GPUs holds on this one: all that has come since it did."""
        if sample.has_pids or not _on_the_gpu(claims, gangs=True):
            return 0
        return max(0, _unexplained(sample, _on_the_gpu(claims)) - (self._outside or 0))
