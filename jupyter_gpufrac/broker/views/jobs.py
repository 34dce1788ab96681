"""A job: ours, or one that an engine runs."""

import json
import shlex

from ...client import Json
from ...policy.state import Phase
from ...units import MiB
from ..callers import Caller
from ..node import Node
from ..reasons import BEHIND, PAUSED
from ..records import ClaimRecord, JobRecord, Stage


def _state_of(claim: ClaimRecord) -> str:
    phases = {p.phase for p in claim.processes if p.used}
    off_card = phases <= {Phase.PARKED, Phase.RESUMING}
    paused = off_card and (phases or (claim.reservation and not claim.reserved))
    return "paused" if paused else "running"


def job_view(node: Node, job: JobRecord) -> Json:
    state, profile = job.stage.value, job.granted.size.profile
    stopping = False
    if job.stage is Stage.RUNNING and (claim := node.claims.get(job.id)):
        stopping = job.cancelling or claim.stop_by is not None
        state, profile = _state_of(claim), claim.slot.profile if claim.slot else ""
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
        "timed_out": job.timed_out,
        "stopping": stopping,
        "reason": {"queued": job.reason or BEHIND, "paused": PAUSED}.get(state),
    }


def loan_views(node: Node, caller: Caller | None) -> list[Json]:
    """Of the jobs that an engine runs, with the keys of our own. With no caller, everyone's."""
    loans = (c for c in node.claims.values() if c.placed and c.kind == "job" and not c.ended)
    return [
        job_view(
            node,
            JobRecord(
                *(claim.id, claim.user, 0, 0, size, size, False, [], claim.created),
                stage=Stage.RUNNING,
                name=claim.placed,
            ),
        )
        for claim in loans
        for size in [f"{claim.reservation // MiB}MiB"]
        if not caller or caller.may_touch(claim)
    ]


def job_json(node: Node, job: JobRecord) -> bytes:
    """Most of a long queue never changes."""
    text = json.dumps(job_view(node, job), separators=(",", ":")).encode()
    job.view = None if job.stage is Stage.RUNNING else text
    return text
