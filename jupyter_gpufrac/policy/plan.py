"""`plan` turns the state of a node into the actions to take now.

It is level-triggered: it keeps nothing between calls, and asking again is always safe. Room counts
as free only once a park has ended, so a demand may take several plans: trim, park, then serve.
"""

import math
from dataclasses import replace

from ..units import format_size
from .actions import (
    Action,
    ClaimAction,
    Grant,
    Park,
    Pin,
    Refuse,
    Reserve,
    Resume,
    Unreserve,
    apply,
)
from .admission import choose_gpu, has_time_for, sizes_on, suits, unpromised
from .demands import Demand, Kind, Right, demands_of, rank, rests
from .room import Clearance, Room
from .state import Claim, Phase, Process, QueuedJob, State
from .victims import parkable


def plan(state: State, now: float) -> list[Action]:
    rooms = [Room(gpu, state.claims_on(gpu), state.settings, now) for gpu in state.gpus]
    for room in rooms:
        for claim in list(room.claims.values()):
            _tidy(room, claim)
        _serve_all(room)
    _start_jobs([room for room in rooms if not room.gpu.drained], state.queue)
    return [action for room in rooms for action in room.actions]


def _tidy(room: Room, claim: Claim) -> None:
    """What needs no room: parks that were asked for, pins, and grants that are too large."""
    asked = [p for p in claim.processes if p.park_asked]
    if asked and claim.reservation:
        room.act(claim.id, Unreserve(claim.id))
    for process in claim.processes if asked and claim.reservation else asked:
        if parkable(process, room.now):
            room.act(claim.id, Park(process.pid))
    for pid in [p.pid for p in claim.processes if p.pinning and p.phase is Phase.RUNNING]:
        _decide_pin(room, room.claims[claim.id], pid)
    slack = [p for p in room.claims[claim.id].processes if p.grant > p.used]
    if slack and (claim.charge > claim.limit or claim.paused or room.free < 0):
        room.trim_stale(claim, slack, -math.inf)


def _process(claim: Claim, pid: int | None) -> Process:
    return next(p for p in claim.processes if p.pid == pid)


def _only_guaranteed_room(claim: Claim) -> str:
    cause = "managed or shared GPU memory cannot be parked, so it must fit in a guarantee"
    if claim.borrows:
        return f"{cause}, and this job only borrows. Submit it with --restartable or --guaranteed."
    return f"{cause}, and yours is {format_size(claim.guarantee)}. Use less, or a larger share."


def _decide_pin(room: Room, claim: Claim, pid: int) -> None:
    process = _process(claim, pid)
    if process.phase is not Phase.RUNNING or (claim.restartable and claim.paused):
        return
    pinned = [p for p in claim.processes if p.pinned or p is process]
    fits = claim.guarantee and sum(p.charge for p in pinned) <= claim.guarantee
    if fits or claim.restartable:
        room.act(claim.id, Pin(pid))
    elif not room.trim_stale(claim, pinned, process.asked_at):
        room.act(claim.id, Refuse(pid, _only_guaranteed_room(claim)))


def _serve_all(room: Room) -> None:
    """Serving one demand can change its claim's others, so those are worked out afresh."""
    settings, now = room.settings, room.now
    waiting = [d for claim in room.claims.values() for d in demands_of(claim, settings, now)]
    for first in sorted(waiting, key=lambda demand: rank(demand, settings)):
        for demand in demands_of(room.claims[first.claim], settings, now):
            if (demand.kind, demand.pid) == (first.kind, first.pid):
                _serve(room, demand)


def _serve(room: Room, demand: Demand) -> None:
    claim = room.claims[demand.claim]
    if rests(claim, demand, room.now):
        return
    if demand.kind is Kind.GROW and not _may_grow(room, claim, _process(claim, demand.pid)):
        return
    actions = _fulfilment(claim, demand)
    after = claim
    for action in actions:
        after = apply(after, action)
    need = after.held - claim.held
    if need <= room.free or (demand.kind is Kind.GROW and need <= 0):
        for action in actions:
            room.act(claim.id, _with_slack(room, after, action, room.free - need))
        return
    clearance = room.clearance(demand, need)
    if clearance.victims is not None or (demand.kind is Kind.GROW and clearance.stale):
        room.clear(clearance, need)
    elif demand.kind is Kind.GROW:
        _refuse_if_hopeless(room, demand, clearance)


def _may_grow(room: Room, claim: Claim, process: Process) -> bool:
    siblings = [p for p in claim.processes if p is not process]
    growth = process.want - process.charge
    over_limit = claim.charge + growth > claim.limit
    confined = process.pinned and not claim.restartable
    if not over_limit and not (confined and claim.pinned + growth > claim.guarantee):
        return True
    if not room.trim_stale(claim, siblings, process.asked_at):
        room.act(claim.id, Refuse(process.pid, "" if over_limit else _only_guaranteed_room(claim)))
    return False


def _fulfilment(claim: Claim, demand: Demand) -> list[ClaimAction]:
    turn = demand.right is Right.TURN
    if demand.kind is Kind.RESERVE:
        parked = (p for p in claim.processes if p.phase is Phase.PARKED)
        return [Reserve(claim.id), *(Resume(p.pid, turn) for p in parked)]
    process = _process(claim, demand.pid)
    return [
        Grant(process.pid, process.want) if demand.kind is Kind.GROW else Resume(process.pid, turn)
    ]


def _with_slack(room: Room, claim: Claim, action: ClaimAction, spare: int) -> ClaimAction:
    """Up to double a grant out of room that nobody wants, so that few allocations have to ask."""
    if not isinstance(action, Grant):
        return action
    process = _process(claim, action.pid)
    if not room.is_stale(process, -math.inf):
        return action  # someone has just needed the slack
    own = max(claim.guarantee, claim.reservation)
    on_card = sum(p.held for p in claim.processes)
    caps = [action.size, claim.limit - claim.charge, spare + claim.held - on_card]
    if on_card <= own:
        caps.append(own - on_card)
    if process.pinned and not claim.restartable:
        caps.append(claim.guarantee - claim.pinned)
    return replace(action, size=action.size + max(0, min(caps)))


def _refuse_if_hopeless(room: Room, demand: Demand, clearance: Clearance) -> None:
    """A guarantee waits for moves, however long; it fails only for memory that we cannot move."""
    assert demand.pid is not None
    overdue = room.now - demand.since >= room.settings.max_wait
    if demand.right is not Right.GUARANTEE:
        if overdue or not clearance.held_back:
            room.act(demand.claim, Refuse(demand.pid))
        return
    escaped = sum(max(0, claim.pinned - claim.guarantee) for claim in room.claims.values())
    if overdue and (outside := room.gpu.foreign + escaped):
        reason = (
            f"processes that gpufrac cannot move hold {format_size(outside)} of this GPU, "
            "so your guarantee cannot be met. Tell your admin."
        )
        room.act(demand.claim, Refuse(demand.pid, reason))


def _start_jobs(rooms: list[Room], queue: tuple[QueuedJob, ...]) -> None:
    """In order of arrival; a job that does not fit lets later ones pass."""
    hopeless = set()
    for job in sorted(queue, key=lambda job: job.since):
        if (job.share, job.guaranteed) not in hopeless and not _place(rooms, job):
            hopeless.add((job.share, job.guaranteed))


def _claim_for(room: Room, job: QueuedJob) -> Claim:
    size, limit = sizes_on(room.gpu, job.share)
    return Claim(
        id=job.id,
        gpu=room.gpu.uuid,
        guarantee=size if job.guaranteed else 0,
        limit=limit,
        job=True,
        reservation=size if job.reserves else 0,
        reserved=job.reserves,
        since=job.since,
        compute=job.share.compute,
        restartable=job.restartable and not job.guaranteed,
    )


def _place(rooms: list[Room], job: QueuedJob) -> bool:
    """On the GPU where least must be parked, then where it is least likely to be paused."""
    unpromised_on = {room.gpu: unpromised(room.gpu, room.claims.values()) for room in rooms}
    if job.guaranteed:
        timely = [room.gpu for room in rooms if has_time_for(job.share, room.claims.values())]
        gpu = choose_gpu({gpu: unpromised_on[gpu] for gpu in timely}, job.share)
        rooms = [room for room in rooms if room.gpu == gpu]
    demand = Demand(
        Kind.RESERVE, Right.GUARANTEE if job.guaranteed else Right.LOAN, job.since, job.id
    )
    options = []
    for room in rooms:
        if not suits(room.gpu, job.share):
            continue
        claim = _claim_for(room, job)
        fits = not claim.held or claim.held <= room.free
        clearance = Clearance([], []) if fits else room.clearance(demand, claim.held)
        if clearance.victims is not None:
            parked = sum(victim.size for victim in clearance.victims)
            promised = room.gpu.usable - unpromised_on[room.gpu]
            options.append(((parked, not fits, promised, room.free), room, claim, clearance))
    if not options:
        return False
    (_, waits, *_), room, claim, clearance = min(options, key=lambda option: option[0])
    if waits:
        room.clear(clearance, claim.held)
    else:
        room.start(claim)
    return True
