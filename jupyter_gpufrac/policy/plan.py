"""`plan` turns the state of a node into the actions to take now.

It is level-triggered: it keeps nothing between calls, and asking again is always safe. Room counts
as free only once a park has ended, so a demand may take several plans: trim, park, then serve.
"""

import math
from collections.abc import Container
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
from .admission import ram_for_lines, unpromised
from .demands import Demand, Kind, Right, deadlines, demands_of, recalls_of, rests
from .line import in_order, line_on
from .room import Clearance, HostRam, Room
from .starting import start_jobs
from .state import Claim, Phase, Process, State
from .victims import parkable

_TAKES_TURNS = (
    "managed or shared GPU memory cannot be parked, and notebooks on this GPU take turns by being "
    "parked. Do without it, or ask your admin for a share on another GPU."
)


def plan(state: State, now: float, only: Container[str] | None = None) -> list[Action]:
    """With `only`, for those GPUs alone, and starting no job."""
    owed = sum(claim.to_take_back for claim in state.claims) + ram_for_lines(state)
    ram = HostRam(state.host_ram - owed)
    rooms = [
        Room(gpu, state.claims_on(gpu), state.settings, now, ram)
        for gpu in state.gpus
        if only is None or gpu.uuid in only
    ]
    for room in rooms:
        for claim in list(room.claims.values()):
            _tidy(room, claim)
        _serve_all(room)
    if only is None:
        start_jobs(rooms, state.queue)
    return [action for room in rooms for action in room.actions]


def next_deadline(state: State, now: float) -> float | None:
    """When time alone may next change the plan, so that the broker can make it on time."""
    due = list(deadlines(state.claims, state.settings))
    for gpu in state.gpus:
        if line := line_on(gpu, state.claims_on(gpu), state.settings):
            due += line.deadlines(state.claims_on(gpu))
    return min((time for time in due if time > now), default=None)


def _tidy(room: Room, claim: Claim) -> None:
    """What needs no room: parks that were asked for, pins, and grants that are too large."""
    asked = [p for p in claim.processes if p.park_asked and room.gpu.may_park]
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
    others = [other for other in room.claims.values() if other is not claim]
    shared = room.line and claim.guarantee > unpromised(room.gpu, others, fixed=True)
    if fits and not claim.fixed and (shared or len(room.gpu.booked_for) > 1):
        room.act(claim.id, Refuse(pid, _TAKES_TURNS))
    elif fits or claim.restartable:
        room.act(claim.id, Pin(pid))
    elif not room.trim_stale(claim, pinned, process.asked_at):
        room.act(claim.id, Refuse(pid, _only_guaranteed_room(claim)))


def _demands(room: Room, claim: Claim) -> list[Demand]:
    found = list(demands_of(claim, room.settings, room.now))
    if not room.gpu.lends:
        known = {(demand.kind, demand.pid) for demand in found}
        found += [d for d in recalls_of(claim, room.now) if (d.kind, d.pid) not in known]
    return found


def _serve_all(room: Room) -> None:
    """Serving one demand can change its claim's others, so those are worked out afresh."""
    waiting = [(claim, d) for claim in room.claims.values() for d in _demands(room, claim)]
    for first in in_order(waiting, room.line, room.settings, room.now):
        for demand in _demands(room, room.claims[first.claim]):
            if (demand.kind, demand.pid) == (first.kind, first.pid):
                _serve(room, demand)
        room.ahead.add(first.pid or 0)


def _serve(room: Room, demand: Demand) -> None:
    claim = room.claims[demand.claim]
    moves = any(isinstance(action, Resume) for action in _fulfilment(claim, demand))
    if (room.gpu.lends and rests(claim, demand, room.now)) or (moves and not room.gpu.handoff):
        return
    if demand.kind is Kind.GROW and not _may_grow(room, claim, _process(claim, demand.pid)):
        return
    actions = [_with_turn(room, claim, action) for action in _fulfilment(claim, demand)]
    after = claim
    for action in actions:
        after = apply(after, action)
    need = after.held - claim.held
    if need <= room.free or (demand.kind is Kind.GROW and need <= 0):
        for action in actions:
            room.act(claim.id, _with_slack(room, after, action, room.free - need))
        return
    clearance = room.clearance(demand, need)
    # In a line, whatever comes free is kept for the first, or small demands could starve it.
    queues = demand.right is Right.GUARANTEE and clearance.held_back
    if clearance.victims is not None or queues or (demand.kind is Kind.GROW and clearance.stale):
        room.clear(clearance, need)
    elif demand.kind is Kind.GROW:
        _refuse_if_hopeless(room, demand, clearance, need)


def _why_not_to_lend(room: Room, claim: Claim, process: Process, growth: int) -> str:
    """Empty if growing by this much borrows nothing, or nothing that could not be taken back."""
    after = sum(p.held for p in claim.processes) + growth
    if after <= max(claim.guarantee, claim.reservation):
        return ""
    if not room.gpu.may_park:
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


def _with_turn(room: Room, claim: Claim, action: ClaimAction) -> ClaimAction:
    if not (room.line and isinstance(action, Grant | Resume)):
        return action
    process = _process(claim, action.pid)
    if isinstance(action, Grant):
        return replace(action, served_at=room.line.served_at(process, room.now))
    return replace(action, interrupted=room.line.is_interrupted(process, room.now))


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


def _refuse_if_hopeless(room: Room, demand: Demand, clearance: Clearance, need: int) -> None:
    """A guarantee waits for moves, however long; it fails only for memory that we cannot move."""
    assert demand.pid is not None
    overdue = room.now - demand.since >= room.settings.max_wait
    if demand.right is not Right.GUARANTEE:
        if overdue or not clearance.held_back:
            room.act(demand.claim, Refuse(demand.pid))
        return
    outside = room.gpu.foreign + sum(map(room.immovable, room.claims.values()))
    hopeless = room.beyond_reach(room.claims[demand.claim], need) if room.line else outside
    if overdue and hopeless:
        held = "too much" if room.line else format_size(outside)
        reason = (
            f"processes that gpufrac cannot move hold {held} of this GPU, "
            "so your guarantee cannot be met. Tell your admin."
        )
        room.act(demand.claim, Refuse(demand.pid, reason))
