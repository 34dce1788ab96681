"""The jobs that have not ended, sorted so that no round of planning has to look at them all."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from ...errors import GPUFracError
from ...policy.jobs.holds import Holds
from ...policy.jobs.life_cycle import Stage
from ...policy.jobs.queue import Backlog
from ...policy.mig.fitting import as_granted, needs_instance
from ...policy.model.actions import QueueAction
from ...policy.model.state import NEVER, QueuedJob
from ..devices.gpus import Gpus
from ..settings import Options
from ..store.fields import Cached
from ..store.records import NO_REASON, JobRecord, Reason
from ..store.store import Store


class JobQueue:
    """The policy's backlog, and the jobs whose runners have to be watched."""

    def __init__(self, options: Options, store: Store, gpus: Gpus) -> None:
        self._options = options
        self._store = store
        self._gpus = gpus
        self._has_mig = any(watch.instances for watch in gpus.values())
        self.backlog = Backlog()
        self.watched: dict[str, JobRecord] = {}  # these end when a process does
        self.explained: list[JobRecord] = []  # these have a `reason`
        self.explained_at = NEVER
        self.listing: Cached[list[bytes | JobRecord]] = Cached()  # see `all_jobs_json`
        self.holds = Holds()
        self.take_in(job for job in store.jobs.values() if not job.ended)

    @property
    def waiting(self) -> int:
        """How many jobs are queued."""
        return len(self.backlog) + self.holds.count

    def take_in(self, new: Iterable[JobRecord]) -> bool:
        """Add jobs, the oldest first. Return False if that cannot change any plan."""
        jobs = list(new)
        for job in jobs:
            runs = job.stage is Stage.RUNNING
            self.holds.add(job.id, job.group, job.after, job.at_once, runs)
            self.file(job)
        changes = [self.release(group) for group in dict.fromkeys(job.group for job in jobs)]
        return any(changes)

    def release(self, group: str) -> bool:
        """Queue those of a group that need be held no longer. Say whether a plan may change."""
        released = [self.file(self._store.jobs[job]) for job in self.holds.release(group)]
        held = self.holds.held_in(group)
        reason = self._why_held(self._store.jobs[held[-1]]) if held else NO_REASON
        if held and self._store.jobs[held[-1]].reason != reason:
            for job in held:
                self._store.update(self._store.jobs[job], reason=reason)
        return any(released)

    def _why_held(self, job: JobRecord) -> Reason:
        awaited = self.holds.awaited(job.group)
        if not awaited:
            return Reason(f"Its array runs at most {job.at_once} at a time.", "AT_ONCE")
        names = [f"{'array' if n in self._store.arrays else 'job'} {n}" for n in awaited[:3]]
        names += [f"{len(awaited) - 3} more"] if len(awaited) > 3 else []
        have = "have" if names[1:] else "has"
        return Reason(f"It starts when {' and '.join(names)} {have} succeeded.", "AFTER")

    def file(self, job: JobRecord) -> bool:
        """Put a job where its stage says. Return False if that cannot change any plan."""
        now = time.monotonic()
        self.explained_at = NEVER
        self.backlog.remove(job.id, now)
        self.watched.pop(job.id, None)
        if job.stage is Stage.RUNNING or (job.stage is Stage.QUEUED and job.foreground):
            self.watched[job.id] = job
        if job.stage is Stage.QUEUED and self.holds.is_held(job.id, job.group):
            return False
        self._store.update(job, reason=NO_REASON)
        return job.stage is not Stage.QUEUED or self.backlog.add(self._queued(job), now)

    def carry_out(self, action: QueueAction) -> None:
        self.backlog.carry_out(action)
        self.explained_at = NEVER
        self._store.signals.wake()

    def _queued(self, job: JobRecord) -> QueuedJob:
        gated = self._options.use_gate
        queued = QueuedJob(
            id=job.id,
            share=job.share,
            # A job that could never be paused may only run where its memory can be promised.
            guaranteed=job.guaranteed or not (gated or self._options.park_ungated),
            reserves=job.share.size.count > 1 or not (job.guaranteed and gated),
            since=job.since,
            restartable=job.restartable,
            restarts=job.restarts,
            user=job.user,
            time_limit=job.time_limit or math.inf,
            host_ram=math.inf if job.host_ram is None else job.host_ram,
            groups=tuple(job.groups),
            idle_after=math.inf if job.idle_after is None else job.idle_after,
            gated=gated,
        )
        gpus = [watch.gpu for watch in self._gpus.values()] if self._has_mig else []
        if not needs_instance(gpus, job.share):
            return queued
        with suppress(GPUFracError):  # the GPUs have changed since it was submitted
            self._store.update(job, rounded=as_granted(gpus, job.share))
        return replace(queued, share=replace(job.share, isolated=True), guaranteed=job.guaranteed)
