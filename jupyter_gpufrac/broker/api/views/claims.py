"""A claim, and its processes."""

import json
import time
from typing import cast

from ....clients import wire
from ....clients.states import STATES
from ....policy.model.state import Claim, Phase, Process
from ...claims.explanations import note_on, wait_of
from ...claims.moves import max_keep
from ...claims.notices import notice_for
from ...claims.resizing import own_ceiling
from ...node import Node
from ...store.records import ClaimRecord, ProcessRecord
from ...system import clock
from .gpus import device_view, slot_view


def _process_state(process: Process, claim: Claim) -> wire.ProcessState:
    if process.phase is not Phase.RUNNING:
        return cast(wire.ProcessState, process.phase.value)
    return "idle" if process.activity.idle(claim.idle_after, time.monotonic()) else "active"


def _claim_word(claim: Claim) -> wire.ProcessState:
    on_gpu = [p for p in claim.processes if p.used or p.phase is Phase.LOST]
    if on_gpu:
        return min((_process_state(p, claim) for p in on_gpu), key=list(STATES).index)
    if claim.job:
        return "parked" if claim.paused else "active"
    return "idle" if claim.activity.idle(claim.idle_after, time.monotonic()) else "active"


def _instance_view(record: ClaimRecord) -> wire.ClaimInstance | None:
    if record.slot is None:
        return None
    return {**slot_view(record.slot), "uuid": record.instance_uuid or None, "lent": record.lent}


def _process_view(
    node: Node, record: ProcessRecord, claim: Claim, process: Process
) -> wire.Process:
    wait = wait_of(node, record, claim, process, time.monotonic())
    kernel = node.store.claims[claim.id].kernel_in(record.lineage)
    watch = node.gpus.get(claim.gpu)
    waiting: wire.Wait | None = None
    if wait:
        expected = None
        if watch and process.phase is Phase.RESUMING:
            expected = watch.costs.resume.of(process.used // claim.count)
        waiting = {
            "for": wait.cause,
            "since": clock.time_of_day_at(wait.since),
            "expected": expected,
            "place": record.position if wait.cause == "line" else None,
        }
    return {
        "pid": process.pid,
        "kernel": kernel and node.store.claims[claim.id].inner_pids.get(kernel, kernel),
        "state": _process_state(process, claim),
        "used": 0 if process.phase is Phase.PARKED else process.used,
        "parked": process.used if process.phase is Phase.PARKED else 0,
        "wait": waiting,
        "note": note_on(record, wait, watch.standstill if watch else "", bool(claim.slot)),
        "gate": record.link.release if record.link else None,
    }


def _last_work(record: ClaimRecord) -> float:
    return clock.time_of_day_at(max([record.worked_at, *(p.worked_at for p in record.processes)]))


def claim_view(node: Node, record: ClaimRecord) -> wire.Claim:
    """Describe a claim."""
    claim = node.state_of(record)
    processes = [
        _process_view(node, kept, claim, process)
        for process, kept in zip(claim.processes, record.processes, strict=True)
    ]
    state = _claim_word(claim)
    return {
        "id": record.id,
        "user": record.user,
        "kind": record.kind,
        "gpu": record.gpu,
        "gpus": record.gpus,
        "instance": _instance_view(record),
        "guarantee": claim.guarantee * claim.count,
        "deferred": claim.deferred,
        "awaited": record.awaited * claim.count,
        "place": record.position,
        "login": record.login,
        "limit": record.limit,
        "compute": record.compute.share,
        "compute_limit": record.compute.limit,
        "priority": record.compute.priority,
        "used": sum(p.used for p in claim.processes if p.phase is not Phase.PARKED),
        "parked": sum(p.used for p in claim.processes if p.phase is Phase.PARKED),
        "state": state,
        "kept_until": record.kept_until if (record.kept_until or 0) > time.time() else None,
        "processes": processes,
        "busy": None if record.slot else record.busy,
        "sharing_with": record.sharing_with,
        "idle_since": _last_work(record) if state in ("idle", "parked") else None,
        "lent": record.lent_size,
        "server": record.server_name,
        "notice": notice_for(node, record),
    }


def claim_json(node: Node, record: ClaimRecord, claim: Claim) -> str:
    """Return a claim's JSON. If it sits still, time alone changes only whether it is idle."""
    now = time.monotonic()
    calm = not (record.kept_until or record.slot) and all(
        p.phase is Phase.RUNNING and not (p.want or (kept.link and kept.link.wants_slice))
        for p, kept in zip(claim.processes, record.processes, strict=True)
    )
    activities = (claim.activity, *(process.activity for process in claim.processes))
    idle = [each.idle(claim.idle_after, now) for each in activities]
    version = record.snapshot.version, idle, notice_for(node, record)
    if not (calm and record.view.version == version):
        record.view.keep(version if calm else None, json.dumps(claim_view(node, record)))
    return record.view.value


def own_claim_view(node: Node, record: ClaimRecord) -> wire.OwnClaim:
    """Describe a claim, with what its owner needs in order to act on it."""
    watch, most = node.gpus.get(record.gpu), own_ceiling(node, record)
    return {
        **claim_view(node, record),
        "card": device_view(watch) if watch else None,
        "max_guarantee": most.size * len(record.gpus),
        "max_limit": most.limit,
        "max_keep": max_keep(node, record),
    }
