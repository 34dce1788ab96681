"""The JSON that callers see. docs/reference.md lists the keys."""

import time

from ..client import Json
from ..policy.admission import unpromised, unpromised_time
from ..policy.state import Claim, Phase, Process
from . import procfs
from .callers import Caller
from .node import Node
from .notes import note_on
from .records import ClaimRecord, JobRecord, Stage, Stray
from .snapshot import claim_state, snapshot
from .watchdog import EXPLANATIONS

_MOST_ACTIVE_FIRST = ("active", "resuming", "parking", "idle", "parked", "lost")


def _process_state(process: Process, claim: Claim) -> str:
    if process.phase is not Phase.RUNNING:
        return str(process.phase.value)
    return "idle" if process.activity.idle(claim.idle_after, time.monotonic()) else "active"


def _claim_word(claim: Claim) -> str:
    on_gpu = [p for p in claim.processes if p.used or p.phase is Phase.LOST]
    if on_gpu:
        return min((_process_state(p, claim) for p in on_gpu), key=_MOST_ACTIVE_FIRST.index)
    if claim.job:
        return "parked" if claim.paused else "active"
    return "idle" if claim.activity.idle(claim.idle_after, time.monotonic()) else "active"


def claim_view(node: Node, record: ClaimRecord) -> Json:
    claim = claim_state(record, node.options)
    processes = [
        {
            "pid": process.pid,
            "state": _process_state(process, claim),
            "used": 0 if process.phase is Phase.PARKED else process.used,
            "parked": process.used if process.phase is Phase.PARKED else 0,
            "note": note_on(kept, claim, process, node.options.policy, time.monotonic()),
        }
        for process, kept in zip(claim.processes, record.processes, strict=True)
    ]
    return {
        "id": record.id,
        "user": record.user,
        "kind": record.kind,
        "gpu": record.gpu,
        "guarantee": record.guarantee,
        "limit": record.limit,
        "compute": record.compute.share,
        "compute_limit": record.compute.limit,
        "priority": record.compute.priority,
        "used": sum(p.used for p in claim.processes if p.phase is not Phase.PARKED),
        "parked": sum(p.used for p in claim.processes if p.phase is Phase.PARKED),
        "state": _claim_word(claim),
        "processes": processes,
    }


def job_view(node: Node, job: JobRecord) -> Json:
    state = job.stage.value
    if job.stage is Stage.RUNNING and (claim := node.claims.get(job.id)):
        phases = {p.phase for p in claim.processes if p.used}
        off_card = phases <= {Phase.PARKED, Phase.RESUMING}
        if off_card and (phases or (claim.reservation and not claim.reserved)):
            state = "paused"
    return {
        "id": job.id,
        "user": job.user,
        "state": state,
        "exit_code": job.exit_code,
        "share": job.size,
        "command": job.command,
        "restarts": job.restarts,
    }


def gpu_views(node: Node, without: ClaimRecord | None = None) -> list[Json]:
    state = snapshot(node, without)
    return [
        {
            "index": watch.card.index,
            "uuid": gpu.uuid,
            "name": watch.card.name,
            "memory_total": watch.card.total,
            "memory_used": watch.sample.used,
            "memory_usable": gpu.usable,
            "memory_unpromised": unpromised(gpu, state.claims_on(gpu)),
            "compute_unpromised": unpromised_time(state.claims_on(gpu)),
        }
        for gpu, watch in zip(state.gpus, node.cards.values(), strict=True)
    ]


def _may_see(caller: Caller, stray: Stray) -> bool:
    if stray.claim:
        return caller.may_touch(stray.claim)
    return caller.admin or procfs.uid_of(stray.pid) == caller.uid


def _stray_view(stray: Stray) -> Json:
    claim = stray.claim and stray.claim.id
    return {
        "pid": stray.pid,
        "gpu": stray.gpu,
        "used": stray.used,
        "reason": stray.reason,
        "claim": claim,
        "note": f"it {EXPLANATIONS[stray.reason]}",
    }


def status_view(node: Node, caller: Caller) -> Json:
    return {
        "gpus": gpu_views(node),
        "claims": [claim_view(node, c) for c in node.claims.values() if caller.may_touch(c)],
        "jobs": [job_view(node, job) for job in node.jobs.values() if caller.may_touch(job)],
        "strays": [_stray_view(s) for s in node.strays.values() if _may_see(caller, s)],
    }
