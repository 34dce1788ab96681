"""Routes for the job queue."""

import re

from ...clients import wire, wire_requests
from ...clients.http import LONG_POLL
from ...common.share_fields import JOB_FIELDS
from ...errors import BadInput, Forbidden, Unavailable
from ...policy.jobs.life_cycle import Stage
from ...policy.model.share import share_from
from ..claims.job_reasons import explain_jobs
from ..claims.moves import lending_while_it_waits
from ..claims.selection import one_job, own_jobs
from ..claims.submissions import submit
from ..gate.files import environment_of
from ..jobs.manager import variables_of
from ..store.records import JobRecord
from ..system import procfs
from .base import Handler
from .checking import checked
from .views.jobs import job_view


class Queue(Handler):
    """Serves `GET /jobs` and `POST /jobs`."""

    def get(self) -> None:
        explain_jobs(self.node)
        own = own_jobs(self.node, self.caller)
        self.answer(wire.Jobs(jobs=[job_view(self.node, job) for job in own]))

    async def post(self) -> None:
        share = share_from(self.share_request(JOB_FIELDS))
        asked = checked(wire_requests.Submission, dict(self.body(wire_requests.NewJob)))
        (job,) = await submit(self.node, self.caller, share, asked)
        self.answer(job_view(self.node, job))


class _JobHandler(Handler):
    def kind_of_request(self) -> str:
        """A job must not fail to start, or to end, because its user's other programs are chatty."""
        job = self.node.store.jobs.get(self.path_args[0])
        return "run" if job and self.runs(job) else super().kind_of_request()

    def find(self, job_id: str) -> JobRecord:
        return one_job(self.node, self.caller, job_id)

    def runs(self, job: JobRecord) -> bool:
        return job.foreground and job.runner == procfs.identity(self.caller.pid)


class OneJob(_JobHandler):
    """Serves `GET /jobs/{id}`."""

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.node.signals.wake()

    async def get(self, job_id: str) -> None:
        job, until = self.find(job_id), self.get_query_argument("until", "")

        def waits() -> bool:
            return job.stage is Stage.QUEUED if until == "started" else not job.ended

        if until in ("started", "ended") and waits():
            node, caller = self.node, self.caller
            async with lending_while_it_waits(
                node, caller.claim, caller.pid, lambda: waits() and not self.gone
            ):
                await node.signals.until(lambda: self.gone or not waits(), LONG_POLL)
        if not (until or job.ended):
            explain_jobs(self.node)
        view = job_view(self.node, job)
        if job.stage is Stage.RUNNING and self.runs(job):
            claims = environment_of(self.node.store.claims[job.id], self.node.options)
            view["environment"] = claims | variables_of(job)
        self.answer(view)


class Logs(_JobHandler):
    """Serves `GET /jobs/{id}/logs`."""

    async def get(self, job_id: str) -> None:
        job, offset = self.find(job_id), self.get_query_argument("offset", "0")
        if job.foreground:
            raise Unavailable(f"Job {job.id} has no log: its output went to `gpufrac run`.")
        if not (re.fullmatch(r"-?[0-9]{1,17}", offset)):
            raise BadInput("The offset must be a number of bytes.")
        self.set_header("Content-Type", "application/octet-stream")
        self.write(await self.node.jobs.read_log(job, int(offset)))


class Cancel(_JobHandler):
    """Serves `POST /jobs/{id}/cancel`."""

    def post(self, job_id: str) -> None:
        job = self.find(job_id)
        self.node.jobs.cancel(job)
        self.answer(job_view(self.node, job))


class Finish(_JobHandler):
    """Serves `POST /jobs/{id}/finish`."""

    def post(self, job_id: str) -> None:
        job = self.find(job_id)
        if not self.runs(job):
            raise Forbidden("Only the `gpufrac run` that runs a job can say how it ended.")
        self.node.jobs.finish(job, self.body(wire_requests.Finish)["exit_code"])
        self.answer(job_view(self.node, job))
