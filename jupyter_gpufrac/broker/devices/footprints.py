"""Learns from NVML how much GPU memory each process really uses."""

import time
from collections.abc import Iterable

from ...policy.model.state import Phase
from ..store.records import ON_THE_GPU, ClaimRecord
from ..store.store import Store
from ..system import procfs
from .gpus import Gpus, GpuWatch


def is_on_gpu(pid: int, watches: Iterable[GpuWatch]) -> bool:
    """Say whether a process is on these GPUs. Where NVML cannot tell, any CUDA process may be."""
    for watch in watches:
        if pid in watch.sample.processes:
            return True
        unknown = not watch.nvml.has_own_pids and watch.sample.used
        if unknown and procfs.has_loaded(pid, "libcuda.so"):
            return True
    return False


def before_sample(store: Store, gpus: Gpus) -> None:
    """Note what the gates have counted, so that the next reading can be set against it."""
    for process in store.processes.values():
        if process.link and not process.link.comparison:
            process.link.peak = process.link.report.used
    for uuid, watch in gpus.items():
        claims = [claim for claim in store.claims_on(uuid) if claim.gated and not claim.slot]
        holders = [p for claim in claims for p in claim.processes if p.counted]
        holders = [p for p in holders if not (p.escaped or p.left_by)]
        watch.pids.expect(uuid, {p.pid for p in holders if p.phase in ON_THE_GPU})


def compare(store: Store, gpus: Gpus, claim: ClaimRecord) -> None:
    """Learn from a new sample what the claim's processes hold beyond their gates' counts.

    A gate may have counted more since its last report, and taking that for excess would refuse
    memory that is guaranteed. So it is asked again, and NVML's figure is set against the most that
    it counted while the sample was being taken.
    """
    if not all(watch.sample.has_pids for watch in gpus.of(claim)):
        return  # see `unlisted`
    listed = [watch.sample.processes for watch in gpus.of(claim)]
    for process in [p for p in claim.processes if p.phase is Phase.RUNNING and not p.left_by]:
        seen, link = sum(on.get(process.pid, 0) for on in listed), process.link
        if link:
            if max(0, seen - process.counted) != process.excess and not link.comparison:
                link.comparison = (link.order("ping"), seen)
        elif not seen and (process.escaped or not claim.gated):
            store.drop_process(process)
        elif seen != process.used:
            store.update(process, counted=seen, excess=0, worked_at=time.monotonic())
