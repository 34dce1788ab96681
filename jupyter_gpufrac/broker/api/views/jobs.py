"""A job: ours, or one that an engine runs."""

import json
import shlex
import time

from ....clients.http import Json
from ....common.units import MiB
from ....policy.jobs.placement import Cause
from ....policy.jobs.schedule import Obstacle
from ....policy.model.state import Phase, State
from ....policy.plan import waits
from ...claims.callers import Caller
from ...node import Node
from ...store.records import ClaimRecord, JobRecord, Stage
from ...store.snapshot import snapshot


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


FRESH_FOR = 1.0
BEHIND = "your earlier jobs come first"
PAUSED = "owners need its room; it goes on when there is room again"
_WORDS = {
    Cause.CLEARING: "room is being made for it",
    Cause.ROOM: "no GPU that suits it has that much free or idle; a smaller --gpu may fit",
    Cause.RAM: (
        "it could not be paused again: the host, or the memory limit that it would run under, has "
        "too little spare RAM, or handoff is off"
    ),
    Cause.PROMISED: "no GPU that suits it has that much left to guarantee",
    Cause.HELD: "the room is kept for a job that has waited longer; a short --time may get past",
    Cause.INSTANCE: "no MIG instance of its size is free, and there is no room to make one",
    Cause.NEXT: "it is next: the room for its MIG instance is kept for it, as others leave",
    Cause.CLOSED: "no GPU that suits it takes jobs now: drained, booked, or gpufrac is off",
}


def _in_words(node: Node, wait: Obstacle) -> str:
    held = " and ".join(str(node.cards[uuid].card.index) for uuid in wait.held)
    return f"it is next: GPU {held} is kept for it, as others leave" if held else _WORDS[wait.cause]


def explain_queue(node: Node, state: State | None = None) -> None:
    if (now := time.monotonic()) - node.explained_at < FRESH_FOR:
        return
    state = state or snapshot(node)
    found = waits(state, now) if state.queue else {}
    for job in node.explained.values():
        job.reason, job.view = "", None
    node.explained, node.explained_at = {job.id: node.jobs[job.id] for job in state.queue}, now
    for job in node.explained.values():
        job.reason, job.view = _in_words(node, found.get(job.id, Obstacle(Cause.CLEARING))), None
