"""Meets each demand in its turn, makes room for it, or refuses it."""

import math
from dataclasses import replace
from operator import itemgetter

from ...common.units import format_size
from ..admission.guarantees import unpromised
from ..model.actions import ClaimAction, Grant, Park, Pin, Refuse, Reserve, Resume, Unreserve, apply
from ..model.state import Claim, Phase, Process
from .budget import Clearance, Draft, Room
from .overcommit import turn_key
from .requests import Demand, Kind, Right, demands_of, recalls_of, rests
from .victims import parkable


def _may_want(claim: Claim) -> bool:
    return claim.paused or any(p.want or p.phase is Phase.PARKED for p in claim.processes)


def _demands(room: Room, claim: Claim) -> list[Demand]:
    found = [
        replace(d, right=Right.BURST) if d.right is Right.TURN and not room.grace_is_due(d) else d
        for d in demands_of(claim, room.settings, room.now)
    ]
    if not room.gpu.lends:
        known = {(demand.kind, demand.pid) for demand in found}
        found += [d for d in recalls_of(claim, room.now) if (d.kind, d.pid) not in known]
    return found


def waiting_in(draft: Draft) -> list[tuple[Demand, Room]]:
    waiting = [
        (turn_key(claim, demand, room.line, draft.settings, draft.now), demand, room)
        for room in draft.rooms.values()
        for claim in room.led_from_here(_may_want)
        for demand in _demands(room, claim)
    ]
    return [(demand, room) for _, demand, room in sorted(waiting, key=itemgetter(0))]


def serve_all(waiting: list[tuple[Demand, Room]]) -> None:
    """Serving one demand can change its claim's others, so those are worked out afresh."""
    for first, room in waiting:
        for demand in _demands(room, room.claims[first.claim]):
            if (demand.kind, demand.pid) == (first.kind, first.pid):
                _serve(room, demand)
        room.ahead.add(first.pid or 0)


def _serve(room: Room, demand: Demand) -> None:
    claim = room.claims[demand.claim]
    rooms, actions = room.rooms_of(claim), _fulfilment(claim, demand)
    halted = not all(each.gpu.handoff for each in rooms)
    if (room.gpu.lends and rests(claim, demand, room.now)) or (
        halted and any(isinstance(action, Resume) for action in actions)
    ):
        return
    if (
        demand.right is Right.LOAN
        and claim.paused
        and claim.reservation > room.most_for(demand) + claim.held
    ):
        return  # as it mostly is for a paused job, and this is the quick way to tell
    if claim.paused and any(
        r.is_too_soon_for(demand, claim.reservation - claim.held) for r in rooms
    ):
        return
    could_be_paused = room.gpu.may_park and claim.reservation <= room.draft.spare_ram
    if claim.borrows and claim.paused and not (claim.charge or could_be_paused):
        return
    if demand.kind is Kind.GROW and not may_grow(room, claim, claim.process(demand.pid)):
        return
    after, actions = claim, [_with_turn(room, claim, action) for action in actions]
    for action in actions:
        after = apply(after, action)
    need = after.held - claim.held
    if all(need <= each.free_for(demand) for each in rooms) or (
        demand.kind is Kind.GROW and need <= 0
    ):
        room.note_grace(demand)
        for action in actions:
            room.act(claim.id, _with_slack(room, after, action, room.free_for(demand) - need))
        return
    clearances = [each.clearance(demand, need) for each in rooms]
    if demand.kind is not Kind.GROW and after.to_take_back and demand.right is not Right.TURN:
        # Those who make way must leave the RAM that it would take to give them their room back.
        parked = sum(clearance.new_ram for clearance in clearances)
        if parked > max(0, room.draft.spare_ram):
            return
    if all(_is_worth_clearing(demand, clearance) for clearance in clearances):
        for each, clearance in zip(rooms, clearances, strict=True):
            each.clear(clearance, need)
    elif demand.kind is Kind.GROW:
        _refuse_if_hopeless(room, demand, clearances[0], need)


def _is_worth_clearing(demand: Demand, clearance: Clearance) -> bool:
    """In a line, whatever comes free is kept for the first, or small demands could starve it."""
    queues = demand.right is Right.GUARANTEE and clearance.held_back
    may_fit_once_trimmed = demand.kind is Kind.GROW and bool(clearance.stale)
    return clearance.victims is not None or queues or may_fit_once_trimmed


def _why_not_to_lend(room: Room, claim: Claim, process: Process, growth: int) -> str:
    """Empty if growing by this much borrows nothing, or nothing that could not be taken back."""
    after = sum(p.held for p in claim.processes) + growth
    if claim.borrows and not (claim.restartable or claim.gang) and after > process.host_ram:
        return (
            f"this job borrows, so it must be possible to pause it. That would take "
            f"{format_size(after)} of host RAM, and its machine or memory limit has "
            f"{format_size(int(max(0, process.host_ram)))} left. Use --restartable or --guaranteed."
        )
    if after <= max(claim.guarantee, claim.reservation) or claim.gang:
        return ""
    if not room.gpu.may_park:
        return "handoff is off on this GPU, so you cannot go above your guarantee. Tell your admin."
    if after > process.host_ram or after - claim.to_take_back > room.draft.spare_ram:
        return (
            f"going above your guarantee takes {format_size(after)} of spare host RAM, in case you "
            "have to be parked, and your machine or memory limit has less."
        )
    return ""


def may_grow(room: Room, claim: Claim, process: Process) -> bool:
    """Whether the claim's own limits allow what this process wants. If not, it is refused."""
    siblings = [p for p in claim.processes if p is not process]
    growth = process.want - process.charge
    confined = process.pinned and not (claim.restartable or claim.gang)
    if claim.charge + growth > claim.limit:
        reason = ""
    elif confined and claim.pinned + growth > claim.guarantee:
        reason = only_guaranteed_room(claim)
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
    process = claim.process(demand.pid)
    return [
        Grant(process.pid, process.want) if demand.kind is Kind.GROW else Resume(process.pid, turn)
    ]


def _with_turn(room: Room, claim: Claim, action: ClaimAction) -> ClaimAction:
    if not (room.line and isinstance(action, Grant | Resume)):
        return action
    process = claim.process(action.pid)
    if isinstance(action, Grant):
        return replace(action, served_at=room.line.served_at(process, room.now))
    return replace(action, interrupted=room.line.is_interrupted(process, room.now))


def _with_slack(room: Room, claim: Claim, action: ClaimAction, spare: int) -> ClaimAction:
    """Up to double a grant out of room that nobody wants, so that few allocations have to ask."""
    if not isinstance(action, Grant):
        return action
    process = claim.process(action.pid)
    if not room.is_stale(process, -math.inf):
        return action  # someone has just needed the slack
    if claim.gang:
        return replace(action, size=action.size + min(action.size, claim.limit - claim.charge))
    own = max(claim.guarantee, claim.reservation)
    on_card = sum(p.held for p in claim.processes)
    caps = [action.size, claim.limit - claim.charge, spare + claim.held - on_card]
    if claim.borrows and not claim.restartable and process.host_ram < math.inf:
        caps.append(int(process.host_ram) - on_card)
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
        if not clearance.held_back or (overdue and not clearance.awaits_a_move):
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
        room.act(demand.claim, Refuse(demand.pid, reason, obstructed=True))


def _allocates_in_a_capture(process: Process) -> bool:
    return process.capturing and process.want > process.grant


def let_captures_finish(room: Room) -> None:
    for claim in room.led_from_here(lambda c: any(map(_allocates_in_a_capture, c.processes))):
        for process in filter(_allocates_in_a_capture, claim.processes):
            _answer(room, room.claims[claim.id], process)


def _answer(room: Room, claim: Claim, process: Process) -> None:
    if not may_grow(room, claim, process):
        return
    grant = Grant(process.pid, process.want)
    need = apply(claim, grant).held - claim.held
    if need <= max(0, room.free):
        room.act(claim.id, grant)
    elif claim.held + need <= claim.guarantee:
        # What this process holds counts as free soon, but it will not be until the capture ends.
        demand = Demand(Kind.GROW, Right.GUARANTEE, process.asked_at, claim.id, process.pid)
        room.clear(room.clearance(demand, need + process.held), need)
    else:
        trimming = [
            room.trim_stale(other, other.processes, process.asked_at)
            for other in list(room.claims.values())
        ]
        if not any(trimming):
            room.act(claim.id, Refuse(process.pid))


_TAKES_TURNS = (
    "managed or shared GPU memory cannot be parked, and notebooks on this GPU take turns by being "
    "parked. Do without it, or ask your admin for a share on another GPU."
)


def _is_untidy(claim: Claim) -> bool:
    return any(p.park_asked or p.pinning or p.grant > p.used for p in claim.processes)


def tidy(room: Room) -> None:
    for claim in room.led_from_here(_is_untidy):
        _tidy(room, claim)


def _tidy(room: Room, claim: Claim) -> None:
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


def only_guaranteed_room(claim: Claim) -> str:
    cause = "managed or shared GPU memory cannot be parked, so it must fit in a guarantee"
    if claim.borrows:
        return f"{cause}, and this job only borrows. Submit it with --restartable or --guaranteed."
    return f"{cause}, and yours is {format_size(claim.guarantee)}. Use less, or a larger share."


def _decide_pin(room: Room, claim: Claim, pid: int) -> None:
    process = claim.process(pid)
    if process.phase is not Phase.RUNNING or (claim.restartable and claim.paused):
        return
    pinned = [p for p in claim.processes if p.pinned or p is process]
    fits = claim.guarantee and (claim.gang or sum(p.charge for p in pinned) <= claim.guarantee)
    others = [other for other in room.claims.values() if other is not claim]
    shared = room.line and claim.guarantee > unpromised(room.gpu, others, fixed=True)
    if fits and not claim.fixed and (shared or len(room.gpu.booked_for) > 1):
        room.act(claim.id, Refuse(pid, _TAKES_TURNS))
    elif fits or claim.restartable:
        room.act(claim.id, Pin(pid))
    elif not room.trim_stale(claim, pinned, process.asked_at):
        room.act(claim.id, Refuse(pid, only_guaranteed_room(claim)))
