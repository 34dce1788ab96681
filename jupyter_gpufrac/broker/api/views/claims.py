"""A claim, and its processes."""

import json
import time

from ....clients.http import Json
from ....policy.model.state import Claim, Phase, Process
from ...claims.explanations import note_on, wait_of
from ...node import Node
from ...store.records import ClaimRecord, ProcessRecord, time_of_day_at
from ...store.snapshot import claim_state
from .gpus import card_view, slot_view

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


def _process_view(node: Node, record: ProcessRecord, claim: Claim, process: Process) -> Json:
    wait = wait_of(node, record, claim, process, time.monotonic())
    kernel = node.claims[claim.id].kernel_in(record.lineage)
    watch = node.cards.get(claim.gpu)
    resuming = process.phase is Phase.RESUMING
    return {
        "pid": process.pid,
        "kernel": kernel and node.claims[claim.id].inner_pids.get(kernel, kernel),
        "state": _process_state(process, claim),
        "used": 0 if process.phase is Phase.PARKED else process.used,
        "parked": process.used if process.phase is Phase.PARKED else 0,
        "wait": wait
        and {
            "for": wait.cause,
            "since": time_of_day_at(wait.since),
            "expected": watch.costs.resume.of(process.used // claim.count)
            if watch and resuming
            else None,
            "place": record.place if wait.cause == "line" else None,
        },
        "note": note_on(
            record,
            wait,
            watch.standstill if watch else "",
            bool(claim.slot),
        ),
    }


def claim_view(node: Node, record: ClaimRecord) -> Json:
    claim = claim_state(record, node.options)
    processes = [
        _process_view(node, kept, claim, process)
        for process, kept in zip(claim.processes, record.processes, strict=True)
    ]
    return {
        "id": record.id,
        "user": record.user,
        "kind": record.kind,
        "gpu": record.gpu,
        "gpus": record.gpus,
        "instance": record.slot
        and {**slot_view(record.slot), "uuid": record.device or None, "lent": record.lent},
        "guarantee": claim.guarantee * claim.count,
        "deferred": claim.deferred,
        "login": record.login,
        "limit": record.limit,
        "compute": record.compute.share,
        "compute_limit": record.compute.limit,
        "priority": record.compute.priority,
        "used": sum(p.used for p in claim.processes if p.phase is not Phase.PARKED),
        "parked": sum(p.used for p in claim.processes if p.phase is Phase.PARKED),
        "state": _claim_word(claim),
        "kept_until": record.kept_until if (record.kept_until or 0) > time.time() else None,
        "processes": processes,
    }


def claim_json(node: Node, record: ClaimRecord, claim: Claim) -> str:
    """Most claims sit still. Time alone then changes only whether they are idle."""
    now = time.monotonic()
    calm = not (record.kept_until or record.slot) and all(
        p.phase is Phase.RUNNING and not (p.want or (kept.link and kept.link.wants_turn))
        for p, kept in zip(claim.processes, record.processes, strict=True)
    )
    activities = (claim.activity, *(process.activity for process in claim.processes))
    key = claim, [activity.idle(claim.idle_after, now) for activity in activities]
    if not (calm and record.view and record.view[0] == key):
        record.view = calm and key, json.dumps(claim_view(node, record))
    return record.view[1]


def max_keep(node: Node, record: ClaimRecord) -> float:
    return node.options.max_keep if record.max_keep is None else record.max_keep


def own_claim_view(node: Node, record: ClaimRecord) -> Json:
    """With what its owner needs in order to act on it."""
    watch = node.cards.get(record.gpu)
    return {
        **claim_view(node, record),
        "card": watch and card_view(watch),
        "max_guarantee": record.most.size * len(record.gpus),
        "max_limit": record.most.limit,
        "max_keep": max_keep(node, record),
    }
