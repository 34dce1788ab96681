"""Routes that act on many jobs at once."""

from collections.abc import Iterable

from ...clients import wire, wire_requests
from ...clients.http import LONG_POLL
from ...common.share_fields import JOB_FIELDS, RESIZE_FIELDS
from ...policy.jobs.life_cycle import Stage
from ...policy.model.share import share_from
from ..claims import job_changes
from ..claims.job_reasons import explain_jobs
from ..claims.moves import lending_while_it_waits, stop_lending
from ..claims.selection import select
from ..claims.submissions import submit
from ..store.records import JobRecord
from .base import Handler
from .views.jobs import job_view

# A kernel that goes on waiting, but has worked meanwhile, lends again after so many quiet seconds.
QUIET = 2.0


class _BatchHandler(Handler):
    def selected(self) -> list[JobRecord]:
        return select(self.node, self.caller, self.body(wire_requests.Selection))

    def answer_with(self, jobs: Iterable[JobRecord]) -> None:
        self.answer(wire.Jobs(jobs=[job_view(self.node, job) for job in jobs]))


class Submit(_BatchHandler):
    """Serves `POST /batch/submit`."""

    async def post(self) -> None:
        share, asked = (
            share_from(self.share_request(JOB_FIELDS)),
            self.body(wire_requests.Submission),
        )
        self.answer_with(await submit(self.node, self.caller, share, asked))


class Find(_BatchHandler):
    """Serves `POST /batch/find`."""

    def post(self) -> None:
        explain_jobs(self.node)
        self.answer_with(self.selected())


class Cancel(_BatchHandler):
    """Serves `POST /batch/cancel`."""

    def post(self) -> None:
        self.answer_with(job_changes.cancel(self.node, self.selected()))


class Resize(_BatchHandler):
    """Serves `POST /batch/resize`."""

    async def post(self) -> None:
        jobs, change = self.selected(), self.share_request(RESIZE_FIELDS)
        self.answer_with(await job_changes.resize_queued(self.node, self.caller, jobs, change))


class Rerun(_BatchHandler):
    """Serves `POST /batch/rerun`."""

    async def post(self) -> None:
        asked, change = self.body(wire_requests.Rerun), self.share_request(RESIZE_FIELDS)
        self.answer_with(await job_changes.rerun(self.node, self.caller, asked, change))


class Wait(_BatchHandler):
    """Serves `POST /batch/wait`."""

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.node.signals.wake()

    async def post(self) -> None:
        node, caller, asked = self.node, self.caller, self.body(wire_requests.Wait)
        found = (node.store.jobs.get(each) for each in asked["ids"])
        jobs = {job.id: job for job in found if job and caller.may_touch(job)}
        forgotten = [each for each in asked["ids"] if each not in jobs]

        def has_news() -> bool:
            return self.gone or bool(forgotten) or any(job.ended for job in jobs.values())

        def goes_on() -> bool:
            return not (self.gone or all(job.ended for job in jobs.values()))

        if asked["lending"] == "end":
            stop_lending(node, caller.claim, caller.pid)
        lender = caller.claim if asked["lending"] in ("begin", "continue") else None
        quiet = QUIET if asked["lending"] == "continue" else 0
        async with lending_while_it_waits(node, lender, caller.pid, goes_on, quiet):
            await node.signals.until(has_news, min(asked["seconds"], LONG_POLL))
        ended = [job_view(node, job) for job in jobs.values() if job.ended]
        running = (job for job in jobs.values() if job.stage is Stage.RUNNING)
        started = {job.id: job_view(node, job)["state"] for job in running}
        self.answer(wire.JobProgress(ended=ended, started=started, forgotten=forgotten))
