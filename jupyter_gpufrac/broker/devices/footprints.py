"""Learns from NVML how much GPU memory each process really uses."""

import time
from collections.abc import Iterable

from ...policy.model.state import Phase
from ..node import Node
from ..store.records import ON_THE_GPU, ClaimRecord
from ..system import procfs
from .gpus import CardWatch


def is_on_gpu(pid: int, watches: Iterable[CardWatch]) -> bool:
    """Where NVML cannot say, any process that has loaded the driver may be."""
    for watch in watches:
        if pid in watch.sample.processes:
            return True
        unknown = not watch.nvml.has_own_pids and watch.sample.used
        if unknown and procfs.has_loaded(pid, "libcuda.so"):
            return True
    return False


def before_sample(node: Node) -> None:
    for process in node.processes.values():
        if process.link and not process.link.comparison:
            process.link.peak = process.link.report.used
    for uuid, watch in node.cards.items():
        claims = [claim for claim in node.claims_on(uuid) if claim.gated and not claim.slot]
        holders = [p for claim in claims for p in claim.processes if p.counted]
        holders = [p for p in holders if not (p.escaped or p.left_by)]
        watch.pids.expect(uuid, {p.pid for p in holders if p.phase in ON_THE_GPU})


def compare(node: Node, claim: ClaimRecord) -> None:
    """Learn from a new sample what the claim's processes hold beyond their gates' counts.

    A gate may have counted more since its last report, and taking that for excess would refuse
    memory that is guaranteed. So it is asked again, and NVML's figure is set against the most that
    it counted while the sample was being taken.
    """
    if not all(watch.sample.has_pids for watch in node.cards_of(claim)):
        return  # see `unlisted`
    listed = [watch.sample.processes for watch in node.cards_of(claim)]
    for process in [p for p in claim.processes if p.phase is Phase.RUNNING and not p.left_by]:
        seen, link = sum(on.get(process.pid, 0) for on in listed), process.link
        if link:
            if max(0, seen - process.counted) != process.excess and not link.comparison:
                link.comparison = (link.order("ping"), seen)
        elif not seen and (process.escaped or not claim.gated):
            node.drop_process(process)
        elif seen != process.used:
            process.counted, process.excess, process.worked_at = seen, 0, time.monotonic()
