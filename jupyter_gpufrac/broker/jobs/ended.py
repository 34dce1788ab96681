"""Keeps each user's ended jobs for a while, so that nobody's sweep erases another's results."""

import asyncio
from collections import defaultdict, deque

from ..store.records import JobRecord
from ..store.store import Store
from ..system.tasks import spawn
from .files import JobFiles

# Each user keeps so many jobs that ran, with their logs, and as many again that never started.
KEPT_FOR_EACH_USER = 1000
KEPT_ON_THE_NODE = 30_000


class EndedJobs:
    """The jobs that have ended, in the order in which they did."""

    def __init__(self, store: Store, files: JobFiles) -> None:
        self._store = store
        self._files = files
        self._lists: dict[tuple[str, bool], deque[JobRecord]] = defaultdict(deque)
        self.count = 0
        self.unannounced: asyncio.Queue[JobRecord] = asyncio.Queue()
        ended = (job for job in store.jobs.values() if job.ended)
        for job in sorted(ended, key=lambda job: job.ended_at or 0):
            self._append(job)

    def _append(self, job: JobRecord) -> deque[JobRecord]:
        own = self._lists[job.user, job.runner is not None]
        own.append(job)
        self.count += 1
        if job.unannounced and self.unannounced.qsize() < KEPT_ON_THE_NODE:
            self.unannounced.put_nowait(job)
        return own

    def add(self, job: JobRecord) -> None:
        """Take in a job that has just ended, and forget an old one if there are too many."""
        own = self._append(job)
        while len(own) > KEPT_FOR_EACH_USER and self._forget_oldest(own):
            pass
        if self.count > KEPT_ON_THE_NODE:
            self._forget_oldest(max(self._lists.values(), key=len))

    def _forget_oldest(self, jobs: deque[JobRecord]) -> bool:
        old = jobs[0]
        # The newest is always kept, so that no id is ever given twice.
        if old.id in self._store.claims or old.id == next(reversed(self._store.jobs)):
            jobs.rotate(-1)
            return False
        jobs.popleft()
        self.count -= 1
        self._store.drop_job(old)
        spawn(asyncio.to_thread(self._files.remove, old))
        return True
