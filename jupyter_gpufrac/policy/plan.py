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
from .room import Clearance, HostRam, Room
from .state import Claim, Phase, Process, QueuedJob, State
from .victims import parkable


def plan(state: State, now: float) -> list[Action]:
    ram = HostRam(state.host_ram - sum(claim.to_take_back for claim in state.claims))
    rooms = [Room(gpu, state.claims_on(gpu), state.settings, now, ram) for gpu in state.gpus]
    for room in rooms:
        for claim in list(room.claims.values()):
            _tidy(room, claim)
        _serve_all(room)
    _start_jobs([room for room in rooms if not room.gpu.drained], state.queue)
    return [action for room in rooms for action in room.actions]


def _tidy(room: Room, claim: Claim) -> None:
    """What needs no room: parks that were asked for, pins, and grants that are too large."""
    asked = [p for p in claim.processes if p.park_asked and room.gpu.handoff]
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
    moves = any(isinstance(action, Resume) for action in _fulfilment(claim, demand))
    if rests(claim, demand, room.now) or (moves and not room.gpu.handoff):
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


def _why_not_to_lend(room: Room, claim: Claim, process: Process, growth: int) -> str:
    """Empty if growing by this much borrows nothing, or nothing that could not be taken back."""
    after = sum(p.held for p in claim.processes) + growth
    if after <= max(claim.guarantee, claim.reservation):
        return ""
    if not room.gpu.handoff:
        return "handoff is off on this GPU, so you cannot go above your guarantee. Tell your admin."
    if process.held + growth > process.host_ram or after - claim.to_take_back > room.ram.spare:
        return (
            f"going above your guarantee takes {format_size(after)} of spare host RAM, in case you "
            "have to be parked, and your machine or memory limit has less."
        )
    return ""


def _may_grow(room: Room, claim: Claim, process: Process) -> bool:
    siblings = [p for p in claim.processes if p is not process]
    growth = process.want - process.charge
    confined = process.pinned and not claim.restartable
    if claim.charge + growth > claim.limit:
        reason = ""
    elif confined and claim.pinned + growth > claim.guarantee:
        reason = _only_guaranteed_room(claim)
    elif not (reason := _why_not_to_lend(room, claim, process, growth)):
        return True
    if not room.trim_stale(claim, siblings, process.asked_at):
        room.act(claim.id, Refuse(process.pid, reason))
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
    elif _why_not_to_lend(room, claim, process, 2 * action.size):
        return action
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
    if overdue and (outside := room.gpu.foreign + sum(map(room.immovable, room.claims.values()))):
        reason = (
            f"processes that gpufrac cannot move hold {format_size(outside)} of this GPU, "
            "so your guarantee cannot be met. Tell your admin."
        )
        room.act(demand.claim, Refuse(demand.pid, reason))


def _start_jobs(rooms: list[Room], queue: tuple[QueuedJob, ...]) -> None:
    """In order of arrival; a job that does not fit lets later ones pass."""
    hopeless = set()
    for job in sorted(queue, key=lambda job: job.since):
        shape = job.share.size.text, job.share.limit.text, job.share.compute, job.guaranteed
        if shape not in hopeless and not _place(rooms, job):
            hopeless.add(shape)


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


def _option(room: Room, job: QueuedJob) -> tuple[Claim, Clearance] | None:
    claim = _claim_for(room, job)
    right = Right.GUARANTEE if job.guaranteed else Right.LOAN
    if not claim.held or claim.held <= room.free:
        return claim, Clearance([], [])
    clearance = room.clearance(Demand(Kind.RESERVE, right, job.since, job.id), claim.held)
    return None if clearance.victims is None else (claim, clearance)


def _place(rooms: list[Room], job: QueuedJob) -> bool:
    """On the GPU where least must be parked, then where it is least likely to be paused."""
    if not job.guaranteed and job.reserves:
        rooms = [r for r in rooms if job.share.size.of(r.gpu.usable) <= r.most_to_lend()]
    unpromised_on = {room.gpu: unpromised(room.gpu, room.claims.values()) for room in rooms}
    if job.guaranteed:
        timely = [room.gpu for room in rooms if has_time_for(job.share, room.claims.values())]
        gpu = choose_gpu({gpu: unpromised_on[gpu] for gpu in timely}, job.share)
        rooms = [room for room in rooms if room.gpu == gpu]
    options = []
    for room in rooms:
        if not (option := suits(room.gpu, job.share) and _option(room, job)):
            continue
        claim, clearance = option
        parked = sum(victim.size for victim in clearance.victims or ())
        # When the owner comes back, both sides of the swap are in host RAM at once.
        if claim.borrows and not (room.gpu.handoff and claim.held + parked <= room.ram.spare):
            if claim.held > unpromised_on[room.gpu]:
                continue
            # It could never be paused, so it takes only room that is promised to nobody.
            compute = replace(claim.compute, share=None)
            claim = replace(claim, guarantee=claim.held, compute=compute, restartable=False)
        waits = bool(claim.held) and claim.held > room.free
        promised = room.gpu.usable - unpromised_on[room.gpu]
        options.append(((parked, waits, promised, room.free), room, claim, clearance))
    if not options:
        return False
    (_, waits, *_), room, claim, clearance = min(options, key=lambda option: option[0])
    if waits:
        room.clear(clearance, claim.held)
    else:
        room.start(claim)
    return True
