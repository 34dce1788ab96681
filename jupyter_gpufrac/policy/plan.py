"""`plan` turns the state of a node into the actions to take now.

It is level-triggered: it keeps nothing between calls, and asking again is always safe. Room counts
as free only once a park has ended, so a demand may take several plans: trim, park, then serve.
"""

import math
from collections.abc import Callable, Container
from dataclasses import replace
from operator import itemgetter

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
from .line import line_on, turn_key
from .mig.plan import plan_instances
from .placing import Cause
from .room import Clearance, Draft, Room
from .starting import Wait, start_jobs
from .state import Claim, Phase, Process, State
from .victims import parkable

_TAKES_TURNS = (
    "managed or shared GPU memory cannot be parked, and notebooks on this GPU take turns by being "
    "parked. Do without it, or ask your admin for a share on another GPU."
)


def owed_ram(state: State) -> int:
    return sum(claim.owed_ram for claim in state.claims) + ram_for_lines(state)


def _draft(
    state: State, now: float, only: Container[str] | None
) -> tuple[Draft, Callable[[float], None]]:
    """With the demands served, but for those of paused jobs that passed one that has aged."""
    draft = Draft(state.settings, now, state.host_ram - owed_ram(state))
    for gpu in state.gpus:
        if only is None or gpu.uuid in only:
            Room(gpu, state.claims_on(gpu), draft)
    for room in draft.rooms.values():
        for claim in _led_from(room, _is_untidy):
            _tidy(room, claim)
    oldest = min([job.first_since for job in state.queue], default=math.inf)
    passed_since = oldest if now - oldest >= state.settings.ageing else math.inf
    first: list[tuple[Demand, Room]] = []
    later: list[tuple[Demand, Room]] = []
    for demand, room in _waiting(draft):
        claim = room.claims[demand.claim]
        has_passed = claim.borrows and claim.paused and claim.in_line_since > passed_since
        (later if has_passed else first).append((demand, room))
    _serve_all(first)

    def serve_those_before(since: float) -> None:
        due = [(d, room) for d, room in later if room.claims[d.claim].in_line_since <= since]
        later[:] = [pair for pair in later if pair not in due]
        _serve_all(due)

    return draft, serve_those_before


def _by_kind(state: State) -> tuple[State, State | None]:
    """Without the cards in MIG mode, and with only their queue."""
    isolated = tuple(job for job in state.queue if job.share.isolated)
    if not (isolated or any(gpu.mig for gpu in state.gpus)):
        return state, None
    gpus = tuple(gpu for gpu in state.gpus if not gpu.mig)
    ordinary = replace(
        state,
        gpus=gpus,
        claims=tuple(claim for claim in state.claims if not claim.slot),
        queue=tuple(job for job in state.queue if gpus and not job.share.isolated),
    )
    return ordinary, replace(state, queue=isolated)


def plan(state: State, now: float, only: Container[str] | None = None) -> list[Action]:
    """With `only`, for those GPUs alone, and starting no job."""
    state, on_mig = _by_kind(state)
    draft, serve_those_before = _draft(state, now, only)
    if only is None:
        start_jobs(draft, state, serve_those_before)
        draft.actions += plan_instances(on_mig, now)[0] if on_mig else []
    return draft.actions


def waits(state: State, now: float) -> dict[str, Wait]:
    """Why each job of `state.queue` does not start."""
    state, on_mig = _by_kind(state)
    draft, serve_those_before = _draft(state, now, None)
    causes = plan_instances(on_mig, now)[1] if on_mig else {}
    found = {name: Wait(cause) for name, cause in causes.items() if cause is not Cause.STARTED}
    return found | start_jobs(draft, state, serve_those_before, explain=True)


def lendable(state: State, now: float) -> dict[str, int]:
    """By GPU, the largest loan that could begin now, and be taken back."""
    draft, serve_those_before = _draft(_by_kind(state)[0], now, None)
    serve_those_before(math.inf)
    ram = draft.spare_ram  # for the borrower, and for the idle who make way
    return {
        uuid: int(max(0, min(room.most_to_lend(), ram, (ram + room.free) / 2)))
        for uuid, room in draft.rooms.items()
        if room.gpu.may_park and room.gpu.lends and not (room.gpu.drained or room.gpu.booking_on)
    }


def _is_untidy(claim: Claim) -> bool:
    return any(p.park_asked or p.pinning or p.grant > p.used for p in claim.processes)


def _may_want(claim: Claim) -> bool:
    return claim.paused or any(p.want or p.phase is Phase.PARKED for p in claim.processes)


def _led_from(room: Room, wanted: Callable[[Claim], bool]) -> list[Claim]:
    """A claim of several GPUs is dealt with once, and only if all of them are there."""
    return [
        claim
        for claim in filter(wanted, room.claims.values())
        if not claim.gang
        or (claim.gang[0] == room.gpu.uuid and len(room.rooms_of(claim)) == claim.count)
    ]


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
    fits = claim.guarantee and (claim.gang or sum(p.charge for p in pinned) <= claim.guarantee)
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


def _waiting(draft: Draft) -> list[tuple[Demand, Room]]:
    waiting = [
        (turn_key(claim, demand, room.line, draft.settings, draft.now), demand, room)
        for room in draft.rooms.values()
        for claim in _led_from(room, _may_want)
        for demand in _demands(room, claim)
    ]
    return [(demand, room) for _, demand, room in sorted(waiting, key=itemgetter(0))]


def _serve_all(waiting: list[tuple[Demand, Room]]) -> None:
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
    could_be_paused = room.gpu.may_park and claim.reservation <= room.draft.spare_ram
    if claim.borrows and claim.paused and not (claim.charge or could_be_paused):
        return
    if demand.kind is Kind.GROW and not _may_grow(room, claim, _process(claim, demand.pid)):
        return
    after, actions = claim, [_with_turn(room, claim, action) for action in actions]
    for action in actions:
        after = apply(after, action)
    need = after.held - claim.held
    if all(need <= each.free for each in rooms) or (demand.kind is Kind.GROW and need <= 0):
        for action in actions:
            room.act(claim.id, _with_slack(room, after, action, room.free - need))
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
    if after <= max(claim.guarantee, claim.reservation) or claim.gang:
        return ""
    if not room.gpu.may_park:
        return "handoff is off on this GPU, so you cannot go above your guarantee. Tell your admin."
    if (
        process.held + growth > process.host_ram
        or after - claim.to_take_back > room.draft.spare_ram
    ):
        return (
            f"going above your guarantee takes {format_size(after)} of spare host RAM, in case you "
            "have to be parked, and your machine or memory limit has less."
        )
    return ""


def _may_grow(room: Room, claim: Claim, process: Process) -> bool:
    siblings = [p for p in claim.processes if p is not process]
    growth = process.want - process.charge
    confined = process.pinned and not (claim.restartable or claim.gang)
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
    if claim.gang:
        return replace(action, size=action.size + min(action.size, claim.limit - claim.charge))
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
