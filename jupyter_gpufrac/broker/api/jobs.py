"""Routes for the job queue."""

import asyncio
import math
import os
import re

from ...clients.http import LONG_POLL, Json
from ...common.rate_limit import Bucket
from ...errors import BadInput, Forbidden, NotFound, TooMuch, Unavailable
from ...gpu.host import SPARE_RAM, cgroup_ram_of
from ...policy.admission.guarantees import with_time_for
from ...policy.admission.quotas import time_limit_for
from ..claims.admission import granted
from ..claims.callers import check_quota, check_total
from ..store.records import JobRecord, Stage
from ..store.snapshot import snapshot
from ..system import procfs
from .base import Handler, NoneType, field, share_in
from .views.jobs import explain_queue, job_view

MOST_JOBS = 50_000
# A null, or a surrogate other than those in which Python keeps bytes that are not UTF-8.
_NO_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


def _texts(values: list[object], what: str) -> list[str]:
    texts = [value for value in values if isinstance(value, str) and not _NO_TEXT.search(value)]
    if len(texts) != len(values):
        raise BadInput(f"A job's {what} must be text, with no null characters.")
    return texts


def _is_on_the_host(pid: int) -> bool:
    """A mount namespace alone makes no container: systemd gives one to many services."""
    try:
        return all(
            os.path.samefile(f"/proc/{pid}/{part}", f"/proc/self/{part}")
            for part in ("root", "ns/pid", "ns/user")
        )
    except OSError:
        return False


class Queue(Handler):
    def get(self) -> None:
        explain_queue(self.node)
        own = filter(self.caller.may_touch, self.node.jobs_of[self.caller.user].values())
        self.write({"jobs": [job_view(self.node, job) for job in own]})

    async def post(self) -> None:
        """With no `setting` the caller runs the job itself, in the foreground."""
        caller, share = self.caller, share_in(self.body)
        self.node.require_managing()
        await self.node.ledger.require_space()
        in_foreground = self.field("setting", dict, NoneType) is None
        ram = await asyncio.to_thread(cgroup_ram_of, caller.pid) if in_foreground else math.inf
        rounded = granted(self.node, share)
        if guaranteed := bool(self.field("guaranteed", bool, NoneType)):
            if not rounded.isolated:
                with_time_for(snapshot(self.node), share)
            check_total(self.node, caller.user, rounded)
        check_quota(self.node, caller, rounded, guaranteed, job=True)
        if len(self.node.jobs) >= MOST_JOBS:
            raise TooMuch(f"This node has {MOST_JOBS} jobs, its most. Wait for some to end.")
        command = _texts(self.field("command", list), "command")
        if not command:
            raise BadInput("The job has no command. Give one after `--`.")
        setting = self.field("setting", dict, NoneType)
        seconds = self.field("time_limit", int, float, NoneType)
        job = await self.jobs.submit(
            ram - SPARE_RAM,
            user=caller.user,
            uid=caller.uid,
            gid=caller.gid,
            size=share.size.text,
            limit=share.limit.text,
            compute=share.compute,
            model=share.model,
            isolated=share.isolated,
            time_limit=time_limit_for(seconds, self.node.options.max_time, caller.admin),
            guaranteed=guaranteed,
            restartable=bool(self.field("restartable", bool, NoneType)),
            command=command,
            name=(self.field("name", str, NoneType) or "")[:200],
            setting=None if setting is None else self._checked(setting),
            foreground=setting is None,
            runner=procfs.identity(caller.pid) if setting is None else None,
        )
        self.write(job_view(self.node, job))

    def _checked(self, setting: Json) -> Json:
        if os.geteuid() not in (0, self.caller.uid) or not _is_on_the_host(self.caller.pid):
            raise Forbidden(
                "This broker cannot run a job as you, where you are: it is another user's, or you "
                "are in a container. Use `gpufrac run` instead."
            )
        cwd, variables = field(setting, "cwd", str), field(setting, "environment", dict)
        _texts([cwd, *variables, *variables.values()], "folder and environment")
        named = {name: value for name, value in variables.items() if name and "=" not in name}
        umask, limits = field(setting, "umask", int) & 0o777, procfs.limits_of(self.caller.pid)
        confined = procfs.gains_no_privileges(self.caller.pid)
        return {
            "cwd": cwd,
            "environment": named,
            "umask": umask,
            "limits": limits,
            "confined": confined,
        }


class _JobHandler(Handler):
    def _rate_limit(self) -> Bucket:
        """A job must not fail to start, or to end, because its user's other programs are chatty."""
        job = self.node.jobs.get(self.path_args[0])
        return (
            self.node.run_rates[self.caller.uid]
            if job and self.runs(job)
            else super()._rate_limit()
        )

    def find(self, job_id: str) -> JobRecord:
        job, claim = self.node.jobs.get(job_id), self.node.claims.get(job_id)
        if claim and claim.placed and self.caller.may_touch(claim):
            raise Unavailable(
                f"That is {claim.placed}. Follow it or end it where it was submitted."
            )
        if job is None or not self.caller.may_touch(job):
            raise NotFound(f"You have no job {job_id!r}. `gpufrac jobs` lists yours.")
        return job

    def runs(self, job: JobRecord) -> bool:
        return job.foreground and job.runner == procfs.identity(self.caller.pid)


class OneJob(_JobHandler):
    async def get(self, job_id: str) -> None:
        job, until = self.find(job_id), self.get_query_argument("until", "")
        if until == "started":
            await self.node.until(lambda: job.stage is not Stage.QUEUED, LONG_POLL)
        elif until == "ended":
            await self.node.until(lambda: job.ended, LONG_POLL)
        if job.stage is Stage.QUEUED and not until:
            explain_queue(self.node)
        view = job_view(self.node, job)
        if job.stage is Stage.RUNNING and self.runs(job):
            view["environment"] = self.node.environment_of(self.node.claims[job.id])
        self.write(view)


class Logs(_JobHandler):
    async def get(self, job_id: str) -> None:
        job, offset = self.find(job_id), self.get_query_argument("offset", "0")
        if job.foreground:
            raise Unavailable(f"Job {job.id} has no log: its output went to `gpufrac run`.")
        if not (re.fullmatch(r"-?[0-9]{1,17}", offset)):
            raise BadInput("The offset must be a number of bytes.")
        self.set_header("Content-Type", "application/octet-stream")
        self.write(await self.jobs.read_log(job, int(offset)))


class Cancel(_JobHandler):
    def post(self, job_id: str) -> None:
        job = self.find(job_id)
        self.jobs.cancel(job)
        self.write(job_view(self.node, job))


class Finish(_JobHandler):
    def post(self, job_id: str) -> None:
        job = self.find(job_id)
        if not self.runs(job):
            raise Forbidden("Only the `gpufrac run` that runs a job can say how it ended.")
        self.jobs.finish(job, self.field("exit_code", int))
        self.write(job_view(self.node, job))
