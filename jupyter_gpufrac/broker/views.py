"""The JSON that callers see. docs/reference.md lists the keys."""

import json
import shlex
import time
from dataclasses import asdict

from ..client import Json
from ..policy.admission import unpromised, unpromised_time
from ..policy.holdings import split
from ..policy.mig.admission import free_places, free_profiles
from ..policy.mig.fitting import profiles_of
from ..policy.mig.layout import Slot
from ..policy.state import Claim, Gpu, Phase, Process, State
from ..units import MiB
from . import procfs
from .callers import Caller
from .cards import CardWatch
from .node import Node
from .notes import note_on, wait_of
from .reasons import BEHIND, PAUSED, explain_queue
from .records import ClaimRecord, JobRecord, ProcessRecord, Stage, Stray, time_of_day_at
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


def _process_view(node: Node, record: ProcessRecord, claim: Claim, process: Process) -> Json:
    wait = wait_of(record, claim, process, node.options.policy, time.monotonic())
    kernel = node.claims[claim.id].kernel_in(record.lineage)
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
            "expected": node.history.expected_resume(process.used) if resuming else None,
            "place": record.place if wait.cause == "line" else None,
        },
        "note": note_on(
            record,
            wait,
            watch.standstill if (watch := node.cards.get(claim.gpu)) else "",
            bool(claim.slot),
        ),
    }


def slot_view(slot: Slot) -> Json:
    return {"profile": slot.profile, "start": slot.start, "width": slot.width, "memory": slot.size}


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
        "card": watch and _card_view(watch),
        "max_guarantee": record.most.size * len(record.gpus),
        "max_limit": record.most.limit,
        "max_keep": max_keep(node, record),
    }


def _card_view(watch: CardWatch) -> Json:
    card = watch.card
    return {
        "index": card.index,
        "uuid": card.uuid,
        "name": card.name,
        "memory_total": card.total,
        "memory_usable": card.usable,
        "pool": watch.pool.name,
        "overcommit": watch.pool.overcommit,
    }


def _state_of(claim: ClaimRecord) -> str:
    phases = {p.phase for p in claim.processes if p.used}
    off_card = phases <= {Phase.PARKED, Phase.RESUMING}
    paused = off_card and (phases or (claim.reservation and not claim.reserved))
    return "paused" if paused else "running"


def job_view(node: Node, job: JobRecord) -> Json:
    state, profile = job.stage.value, job.granted.size.profile
    if job.stage is Stage.RUNNING and (claim := node.claims.get(job.id)):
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


def _mig_view(state: State, gpu: Gpu, watch: CardWatch) -> Json:
    if not (gpu.mig and watch.instances):
        return {"mig": None}
    claims = state.claims_on(gpu)
    owned, borrowed = ({c.slot for c in claims if c.borrows == kind} for kind in (False, True))
    states = {(True, True): "lent", (True, False): "owned", (False, True): "borrowed"}
    instances = [
        {
            **slot_view(each.slot),
            "uuid": found.uuid if (found := watch.instances.at(each.slot)) else None,
            "by_admin": not each.ours,
            "state": states.get((each.slot in owned, each.slot in borrowed))
            or ("outside" if each.squatted or not each.ready else "free"),
        }
        for each in gpu.mig.instances
    ]
    return {
        "memory_unpromised": max((p.slot.size for p in free_places(gpu, claims)), default=0),
        "mig": {
            "width": gpu.mig.whole.width,
            "profiles": profiles_of([gpu.mig]),
            "available": free_profiles(state, [gpu]),
            "instances": instances,
        },
    }


def gpu_views(node: Node, state: State) -> list[Json]:
    return [
        {
            **_card_view(watch),
            "drained": watch.record.drained,
            "booked_for": next(iter(watch.booked_for), None),
            "problem": watch.problem or None,
            "memory_used": watch.sample.used,
            "memory_split": asdict(split(gpu, state.claims_on(gpu))),
            "memory_promised": sum(claim.promised for claim in state.claims_on(gpu)),
            "memory_unpromised": unpromised(gpu, state.claims_on(gpu)),
            "compute_unpromised": unpromised_time(state.claims_on(gpu)),
            **_mig_view(state, gpu, watch),
        }
        for gpu, watch in zip(state.gpus, node.cards.values(), strict=True)
    ]


def _may_see(caller: Caller, stray: Stray) -> bool:
    if stray.claim:
        return caller.may_touch(stray.claim)
    return caller.admin or procfs.uid_of(stray.pid) == caller.uid


def _stray_view(node: Node, stray: Stray) -> Json:
    claim, outsider = stray.claim and stray.claim.id, node.outsiders.get((stray.gpu, stray.pid))
    owner = stray.claim or outsider
    return {
        "pid": stray.pid,
        "gpu": stray.gpu,
        "used": stray.used,
        "reason": stray.reason,
        "claim": claim,
        "user": owner and owner.user,
        "worked_at": outsider and time_of_day_at(outsider.worked_at),
        "note": f"it {EXPLANATIONS[stray.reason]}",
    }


def stray_views(node: Node, caller: Caller | None) -> list[Json]:
    """With no caller, everyone's."""
    return [_stray_view(node, s) for s in node.strays.values() if not caller or _may_see(caller, s)]


def mode_of(node: Node) -> str:
    return "observe" if node.options.observes else "disabled" if node.passive else "manage"


def left_behind(node: Node) -> list[Json]:
    """The processes that still need a broker, once the node is disabled."""
    found = []
    for process in node.processes.values():
        claim, link = node.claims[process.claim], process.link
        if process.phase not in (Phase.RUNNING, Phase.LOST):
            card = node.cards.get(claim.gpu)
            why = (card.standstill if card else "its GPU has gone") or process.problem
            why = f"it is parked: {why or 'there is no room for it'}"
        elif claim.gated and not process.escaped and (link is None or link.silent):
            why = "its gate has not answered, so it is still bound; is it stopped?"
        else:
            continue
        about = {"pid": process.pid, "claim": claim.id, "user": claim.user, "gpu": claim.gpu}
        found.append({**about, "size": process.used, "why": why})
    return found


def status_json(node: Node, caller: Caller, used: dict[str, int]) -> bytes:
    """`used` has fresher figures for the cards."""
    state = snapshot(node)
    gpus = gpu_views(node, state)
    for gpu in gpus:
        gpu["memory_used"] = used.get(gpu["uuid"], gpu["memory_used"])
    explain_queue(node, state)
    pairs = ((node.claims[c.id], c) for c in state.claims if not c.gang or c.gpu == c.gang[0])
    claims = ",".join([claim_json(node, r, claim) for r, claim in pairs if caller.may_touch(r)])
    own = filter(caller.may_touch, node.jobs_of[caller.user].values())
    listed = node.jobs.values() if caller.admin else own
    loans = [json.dumps(view).encode() for view in loan_views(node, caller)]
    jobs = b",".join([job.view or job_json(node, job) for job in listed] + loans)
    about = {"node": node.options.name, "mode": mode_of(node)}
    rest = json.dumps({**about, "gpus": gpus, "strays": stray_views(node, caller)})
    return b"".join([f'{rest[:-1]}, "claims": [{claims}], "jobs": ['.encode(), jobs, b"]}"])
