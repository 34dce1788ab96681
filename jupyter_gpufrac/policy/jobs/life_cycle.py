"""The life of a job, which is the same on ordinary GPUs and on MIG.

A job is queued, runs under a claim, and ends. A restartable job may also be stopped while it runs,
to make way or to move to another GPU. It is then queued again, up to `RESTARTS` times.
"""

import math
from dataclasses import replace
from enum import Enum

from ...common.units import GiB, MiB
from ..model.state import Activity, Claim, QueuedJob, Settings

RESTARTS = 3
HEADROOM = 0.05


class Stage(Enum):
    """Where a job is in its life. A paused job counts as running."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


NEXT_STAGES = {
    Stage.QUEUED: {Stage.RUNNING, Stage.CANCELLED, Stage.FAILED},
    Stage.RUNNING: {Stage.QUEUED, Stage.DONE, Stage.FAILED, Stage.CANCELLED},
    Stage.DONE: set(),
    Stage.FAILED: set(),
    Stage.CANCELLED: set(),
}


def may_restart(restartable: bool, restarts: int) -> bool:
    """Say whether a job that is stopped now would be queued again."""
    return restartable and restarts < RESTARTS


def requeued(job: QueuedJob) -> QueuedJob:
    """Return a job that was stopped, as it goes back into the queue. It keeps its position."""
    return replace(job, restarts=job.restarts + 1)


def has_aged(job: QueuedJob, settings: Settings, now: float) -> bool:
    """Say whether a job has waited for so long that later ones may no longer pass it."""
    return job.first_since <= now - settings.ageing


def last_stage(stage: Stage, exit_code: int | None, cancelled: bool) -> Stage:
    """Return the stage in which a job ends."""
    if cancelled:
        return Stage.CANCELLED
    return Stage.DONE if exit_code == 0 and stage is Stage.RUNNING else Stage.FAILED


def claim_for(job: QueuedJob, gpu: str, size: int, limit: int, now: float) -> Claim:
    """Return the claim under which a job starts to run."""
    return Claim(
        id=job.id,
        gpu=gpu,
        guarantee=size if job.guaranteed else 0,
        limit=limit,
        job=True,
        reservation=size if job.reserves else 0,
        reserved=job.reserves,
        since=job.since,
        compute=job.share.compute,
        restartable=job.restartable and not job.guaranteed,
        movable=may_restart(job.restartable, job.restarts),
        user=job.user,
        model=job.share.model,
        time_limit=job.time_limit,
        running_since=now,
        in_line_since=min(now, job.first_since),
        idle_after=job.idle_after,
        activity=Activity(now) if job.idle_after < math.inf else Activity(),
        groups=job.groups,
        needs_booking=job.needs_booking,
    )


def enough_for(peak: int) -> str:
    """Return a `--gpu` that holds this much memory, with a little to spare for the next run."""
    unit, name = (GiB, "GiB") if peak >= GiB else (MiB, "MiB")
    wanted = (1 + HEADROOM) * peak / unit
    step = 10 ** (math.floor(math.log10(wanted)) - 1) if wanted >= 1 else 1
    step = step if unit == GiB else max(step, 2)  # GPU memory comes in pages of 2 MiB
    return f"{round(math.ceil(wanted / step) * step, 1):g}{name}"
