"""Measures what a running job uses: its most GPU memory, and the time for which it is paused."""

import time

from ...policy.jobs.life_cycle import Stage
from ...policy.model.state import Phase
from ..store.records import ClaimRecord, JobRecord, ProcessRecord
from ..store.store import Store


def is_paused(claim: ClaimRecord) -> bool:
    """Say whether a job's memory, or the room that is reserved for it, has been taken away."""
    phases = {process.phase for process in claim.processes if process.used}
    off_gpu = phases <= {Phase.PARKED, Phase.RESUMING}
    return off_gpu and bool(phases or (claim.reservation and not claim.reserved))


def _recent_peak(process: ProcessRecord) -> int:
    between_reports = process.link.report.peak + process.excess if process.link else 0
    return max(process.used, between_reports)


def end_pause(store: Store, job: JobRecord, now: float) -> None:
    """Add a job's present pause, if it has one, to its time paused."""
    if job.paused_since is not None:
        total = job.time_paused + max(0, now - job.paused_since)
        store.update(job, time_paused=total, paused_since=None)


def measure(store: Store, claim: ClaimRecord) -> None:
    """Bring the figures of this claim's job up to date, if it has one."""
    job = store.jobs.get(claim.id)
    if job is None or job.stage is not Stage.RUNNING:
        return
    peak = sum(map(_recent_peak, claim.processes))
    if peak > job.peak_memory:
        # A job that grows in small steps must not cause a write for each.
        store.update(job, peak_memory=peak, save=peak >> 24 != job.peak_memory >> 24)
    if not is_paused(claim):
        end_pause(store, job, time.time())
    elif job.paused_since is None:
        store.update(job, paused_since=time.time())
