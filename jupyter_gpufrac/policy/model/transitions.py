"""What each action means: the one place that says how it changes a claim or a process.

The broker, the replays and the tests' model of a node all use these functions, so they cannot
disagree. Most of them return the changes as a dict of fields. That suits both the policy's frozen
values and the broker's records, whose fields have the same names.
"""

import math
from enum import IntEnum, auto
from typing import Any, Protocol

from .actions import (
    CallOff,
    ClaimAction,
    Grant,
    Guarantee,
    JoinLine,
    Lapse,
    Park,
    Pin,
    Refuse,
    Relocate,
    Requeue,
    Reserve,
    Resume,
    StandingAction,
    Stop,
    Trim,
    Unreserve,
)
from .state import NEVER, Claim, Phase, Process, Settings, State, changed

Changes = dict[str, Any]

NEXT_PHASES = {
    Phase.RUNNING: {Phase.PARKING},
    Phase.PARKING: {Phase.PARKED, Phase.RUNNING, Phase.LOST},
    Phase.PARKED: {Phase.RESUMING},
    Phase.RESUMING: {Phase.RUNNING, Phase.PARKED, Phase.LOST},
    Phase.LOST: set(),
}
LOAN_PARK_RETRY = 2.0  # seconds until a park is tried again, if an owner may need the memory
RESUME_RETRY = 0.5  # seconds until a resume that could not begin is tried again


class Movable(Protocol):
    """A process, either as the policy's value or as the broker's record."""

    @property
    def phase(self) -> Phase: ...
    @property
    def park_asked(self) -> bool: ...
    @property
    def grace_until(self) -> float: ...
    @property
    def keeps_turn(self) -> bool: ...


class Priority(IntEnum):
    """A GPU makes one move at a time. The moves that wait go in this order."""

    OWNERS_RESUME = auto()
    PARK_FOR_AN_OWNER = auto()
    OTHER = auto()


def priority_of(order: Park | Resume, borrows: bool) -> Priority:
    """Say how urgent a move is. `borrows` is true if its claim is above its guarantee."""
    if isinstance(order, Park):
        return Priority.PARK_FOR_AN_OWNER if order.urgent else Priority.OTHER
    return Priority.OTHER if borrows else Priority.OWNERS_RESUME


def park_retry(needed_soon: bool, failed_locks: int = 0) -> float:
    """Return the seconds until a park that failed is tried again.

    A lock holds up the process's calls while it waits. So unless an owner needs the memory, or
    could need it at any moment, each try comes later than the last.
    """
    if needed_soon:
        return LOAN_PARK_RETRY
    return min(10.0 * 4.0 ** min(failed_locks, 9), 3600.0)


def calls_off(process: Movable, order: Park | Resume | CallOff) -> bool:
    """Say whether this order cancels a move that is still queued, and begins none."""
    is_park = isinstance(order, Park)
    return isinstance(order, CallOff) or (is_park and process.phase is Phase.RESUMING)


def on_order(
    process: Movable, order: Park | Resume | CallOff, settings: Settings, now: float
) -> Changes:
    """Return what changes in a process as soon as a move is ordered or called off."""
    changes: Changes = {}
    if isinstance(order, Park):
        changes["rest_until"] = now + settings.min_stay if order.rest else now
    if calls_off(process, order):
        stays = Phase.RUNNING if process.phase is Phase.PARKING else Phase.PARKED
        return changes | on_arrival(process, stays, settings, now, moved=False)
    if isinstance(order, Resume):
        if order.grace_run:
            changes["grace_until"] = math.inf  # the grace run is timed from its arrival
        return changes | {"phase": Phase.RESUMING, "keeps_turn": order.interrupted}
    return changes | {"phase": Phase.PARKING, "parked_at": now}


def on_arrival(
    process: Movable, phase: Phase, settings: Settings, now: float, moved: bool = True
) -> Changes:
    """Return what changes when a move ends in `phase`. Without `moved`, it never took place."""
    assert phase in NEXT_PHASES[process.phase], (process.phase, phase)
    resumed = moved and phase is Phase.RUNNING
    # A park that was asked for during a resume is still to be done.
    changes: Changes = {"phase": phase, "park_asked": process.park_asked and resumed}
    if process.grace_until == math.inf:
        changes["grace_until"] = now + settings.grace_run if phase is Phase.RUNNING else NEVER
    if phase is not Phase.PARKED:
        changes["woken_at"] = None
    if moved:
        changes["moved_at"] = now
    if resumed and not process.keeps_turn:
        changes["served_at"] = now
    return changes


def on_reservation(action: Reserve | Unreserve, ran: float, now: float) -> Changes:
    """Return what changes in a claim that is paused, or goes on, after running for `ran` s."""
    reserved = isinstance(action, Reserve)
    running_since = now if reserved else None
    return {"reserved": reserved, "moved_at": now, "ran": ran, "running_since": running_since}


def on_standing(claim: Claim, action: StandingAction, now: float) -> Changes:
    """Return what changes in a claim that is relocated, or gains or loses a guarantee."""
    if isinstance(action, Relocate):
        return {"gpu": action.gpus[0], "gang": action.gpus if claim.gang else ()}
    if isinstance(action, JoinLine):
        return {"in_line_since": now}
    if claim.job:  # it ran in a booking, and now borrows like any other job
        borrower = {"guarantee": 0, "restartable": claim.movable}
        return borrower | {"booked": False, "needs_booking": False}
    size = claim.guarantee or claim.awaited
    changes: Changes = {"standing_since": now, "in_line_since": math.inf, "booked": False}
    if isinstance(action, Guarantee):
        return changes | {"guarantee": size, "awaited": 0}
    assert isinstance(action, Lapse)
    return changes | {"guarantee": 0, "awaited": size}


def on_each_gpu(claim: Claim) -> tuple[Claim, ...]:
    """Return a claim once for each of its GPUs, as a `State` holds it."""
    return tuple(changed(claim, gpu=uuid) for uuid in claim.gang) or (claim,)


def apply_standing(state: State, action: StandingAction, now: float) -> State:
    """Return the node as it is after this action."""
    claim = next(claim for claim in state.claims if claim.id == action.claim)
    after = on_each_gpu(changed(claim, **on_standing(claim, action, now)))
    return changed(state, claims=(*(c for c in state.claims if c.id != claim.id), *after))


def _on_answer(process: Process, action: Grant | Pin | Refuse | Stop | Trim) -> Changes:
    """In the broker, most of these changes come back in the gate's next report."""
    match action:
        case Grant(size=size, served_at=served_at):
            served_at = process.served_at if served_at is None else served_at
            return {"grant": size, "used": process.want, "want": 0, "served_at": served_at}
        case Pin():
            return {"pinned": True, "pinning": False}
        case Refuse():
            return {"want": 0, "pinning": False}
        case Stop():
            return {"stopping": True}
    return {}


def with_process(claim: Claim, process: Process, changes: Changes) -> Claim:
    """Return the claim, with these changes made to one of its processes."""
    after = changed(process, **changes)
    return changed(claim, processes=tuple(after if p is process else p for p in claim.processes))


def apply(claim: Claim, action: ClaimAction, settings: Settings, now: float) -> Claim:
    """Return the claim as it is once the action has been ordered. A move is then queued."""
    if isinstance(action, Reserve | Unreserve):
        return changed(claim, **on_reservation(action, claim.ran_for(now), now))
    if isinstance(action, Requeue):
        return changed(claim, stopping=True)
    process = claim.process(action.pid)
    if isinstance(action, Park | Resume | CallOff):
        changes = on_order(process, action, settings, now)
        changes["queued"] = not calls_off(process, action)
        return with_process(claim, process, changes)
    return with_process(claim, process, _on_answer(process, action))


def preview(claim: Claim, action: ClaimAction) -> Claim:
    """Return the claim as the rest of the same plan should see it.

    Only what decides its memory changes. No clock starts, and a move does not count as queued, so
    a plan never calls off a move that it has just ordered.
    """
    if isinstance(action, Reserve | Unreserve):
        return changed(claim, reserved=isinstance(action, Reserve))
    if isinstance(action, Requeue):
        return changed(claim, stopping=True)
    process = claim.process(action.pid)
    match action:
        case Park():
            changes: Changes = {"phase": Phase.PARKING, "queued": False}
        case CallOff():
            changes = {"phase": Phase.RUNNING, "queued": False}
        case Resume():
            changes = {"phase": Phase.RESUMING}
        case _:
            changes = _on_answer(process, action)
    return with_process(claim, process, changes)
