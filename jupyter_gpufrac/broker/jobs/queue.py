"""The jobs that have not ended, sorted so that no round of planning has to look at them all."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from ...errors import GPUFracError
from ...policy.jobs.life_cycle import Stage
from ...policy.jobs.queue import Backlog
from ...policy.mig.fitting import as_granted, needs_instance
from ...policy.model.actions import QueueAction
from ...policy.model.state import NEVER, QueuedJob
from ..devices.gpus import Gpus
from ..settings import Options
from ..store.fields import Cached
from ..store.records import JobRecord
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
        for job in store.jobs.values():
            self.file(job)

    def file(self, job: JobRecord) -> bool:
        """Put a job where its stage says. Return False if that cannot change any plan."""
        now = time.monotonic()
        self._store.update(job, reason="")
        self.explained_at = NEVER
        self.backlog.remove(job.id, now)
        self.watched.pop(job.id, None)
        if job.stage is Stage.RUNNING or (job.stage is Stage.QUEUED and job.foreground):
            self.watched[job.id] = job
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
            host_ram=job.host_ram,
            groups=tuple(job.groups),
            idle_after=math.inf if job.idle_after is None else job.idle_after,
        )
        gpus = [watch.gpu for watch in self._gpus.values()] if self._has_mig else []
        if not needs_instance(gpus, job.share):
            return queued
        with suppress(GPUFracError):  # the GPUs have changed since it was submitted
            self._store.update(job, rounded=as_granted(gpus, job.share))
        return replace(queued, share=replace(job.share, isolated=True), guaranteed=job.guaranteed)
