"""A job, whether ours or one that Slurm or Kubernetes runs."""

import json
import shlex
from collections.abc import Iterable
from itertools import groupby

from ....clients import wire
from ....clients.job_lists import summary_of
from ....common.units import MiB
from ....policy.jobs.life_cycle import Stage, enough_for
from ...claims.callers import Caller
from ...claims.job_reasons import BEHIND, PAUSED
from ...jobs.meter import is_paused
from ...node import Node
from ...store.records import ClaimRecord, JobRecord


def job_view(node: Node, job: JobRecord) -> wire.Job:
    """Describe a job."""
    state: wire.JobState = job.stage.value
    profile = job.granted.size.profile
    stopping = False
    if job.stage is Stage.RUNNING and (claim := node.store.claims.get(job.id)):
        stopping = job.cancelling or claim.stop_by is not None
        state = "paused" if is_paused(claim) else "running"
        profile = claim.slot.profile if claim.slot else ""
    return {
        "id": job.id,
        "user": job.user,
        "state": state,
        "exit_code": job.exit_code,
        "share": job.size,
        "mig_profile": profile or None,
        "command": job.command,
        "name": job.name or shlex.join(job.command),
        "submitted": job.created,
        "restarts": job.restarts,
        "interrupted": job.interrupted,
        "model": job.model or None,
        "time_limit": job.time_limit,
        "idle_after": job.idle_after,
        "timed_out": job.timed_out,
        "stopping": stopping,
        "reason": {"queued": job.reason.why or BEHIND, "paused": job.reason.why or PAUSED}.get(
            state, job.never_started or None
        ),
        "kind": job.kind,
        "array": job.array or None,
        "index": job.index,
        "after": list(job.after),
        "parameters": dict(job.parameters),
        "output": job.output or None,
        "rerun_as": job.rerun_as or None,
        "started": job.started,
        "ended": job.ended_at,
        "gpus": list(job.gpu_indices),
        "time_paused": job.time_paused,
        "paused_since": job.paused_since,
        "peak_memory": job.peak_memory,
        "enough": _enough(job),
    }


def _enough(job: JobRecord) -> str | None:
    knows_all = job.stage is Stage.DONE and job.peak_memory and len(job.gpu_indices) == 1
    return enough_for(job.peak_memory) if knows_all else None


def array_view(node: Node, array: str) -> wire.JobArray:
    """Describe an array. Its jobs' views are kept, since a watcher asks at every change."""
    jobs = node.store.members(array)
    for job in jobs:
        if job.shown.version != job.version or job.stage is Stage.RUNNING:
            job.shown.keep(job.version, job_view(node, job))
    return summary_of([job.shown.value for job in jobs])


def _loan_view(node: Node, claim: ClaimRecord) -> wire.Job:
    size = f"{claim.reservation // MiB}MiB"
    as_a_job = JobRecord(
        id=claim.id,
        user=claim.user,
        uid=0,
        gid=0,
        size=size,
        limit=size,
        guaranteed=False,
        command=[],
        created=claim.created,
        stage=Stage.RUNNING,
        name=claim.external,
        started=claim.created,
        gpu_indices=[watch.device.index for watch in node.gpus.of(claim)],
    )
    return job_view(node, as_a_job)


def loan_views(node: Node, caller: Caller | None) -> list[wire.Job]:
    """Describe the jobs that Slurm or Kubernetes runs. With no caller, describe everyone's."""
    loans = (
        c for c in node.store.claims.values() if c.external and c.kind == "job" and not c.ended
    )
    return [_loan_view(node, claim) for claim in loans if not caller or caller.may_touch(claim)]


def jobs_json(node: Node, jobs: Iterable[JobRecord]) -> list[bytes]:
    """Return each job's JSON. Most of a long queue never changes, so that is kept."""
    return [j.view.value if j.view.version == j.version else _job_json(node, j) for j in jobs]


def all_jobs_json(node: Node) -> list[bytes]:
    """Return the JSON of every job. While no job changes, only the running ones are looked at."""
    listing = node.jobs.queue.listing
    if listing.version != node.store.jobs_version:
        pieces: list[bytes | JobRecord] = []
        for running, group in groupby(node.store.jobs.values(), lambda j: j.stage is Stage.RUNNING):
            jobs = list(group)
            pieces += jobs if running else [b",".join(jobs_json(node, jobs))]
        listing.keep(node.store.jobs_version, pieces)
    return [each if isinstance(each, bytes) else _job_json(node, each) for each in listing.value]


def _job_json(node: Node, job: JobRecord) -> bytes:
    text = json.dumps(job_view(node, job), separators=(",", ":")).encode()
    # The view of a running job also depends on its claim.
    return job.view.keep(None if job.stage is Stage.RUNNING else job.version, text)
