"""`plan` turns the state of a node into the actions to take now.

It is level-triggered: it keeps nothing between calls, and asking again is always safe. Room counts
as free only once a park has ended, so a demand may take several plans: trim, park, then serve.
"""

import math
from collections.abc import Callable, Container
from dataclasses import replace

from .jobs.placement import Cause
from .jobs.schedule import Obstacle, start_jobs
from .memory import grace
from .memory.allocate import let_captures_finish, serve_all, tidy, waiting_in
from .memory.budget import Draft, Room, owed_ram
from .memory.finish import call_off_needless_parks, close_grace_run
from .memory.overcommit import line_on
from .memory.requests import Demand, deadlines
from .mig.plan import plan_instances
from .model.actions import Action
from .model.costs import SLOW_LOAN
from .model.state import State


def _draft(
    state: State, now: float, only: Container[str] | None
) -> tuple[Draft, Callable[[float], None]]:
    """With the demands served, but for those of paused jobs that passed one that has aged."""
    draft = Draft(state.settings, now, state.host_ram - owed_ram(state))
    for gpu in state.gpus:
        if only is None or gpu.uuid in only:
            Room(gpu, state.claims_on(gpu), draft)
    for room in draft.rooms.values():
        tidy(room)
        let_captures_finish(room)
    oldest = min([job.first_since for job in state.queue], default=math.inf)
    passed_since = oldest if now - oldest >= state.settings.ageing else math.inf
    first: list[tuple[Demand, Room]] = []
    later: list[tuple[Demand, Room]] = []
    for demand, room in waiting_in(draft):
        claim = room.claims[demand.claim]
        has_passed = claim.borrows and claim.paused and claim.in_line_since > passed_since
        (later if has_passed else first).append((demand, room))
    serve_all(first)

    def serve_those_before(since: float) -> None:
        due = [(d, room) for d, room in later if room.claims[d.claim].in_line_since <= since]
        later[:] = [pair for pair in later if pair not in due]
        serve_all(due)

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
        serve_those_before(math.inf)
        for room in draft.rooms.values():
            call_off_needless_parks(room)
            close_grace_run(room)
        draft.actions += plan_instances(on_mig, now)[0] if on_mig else []
    return draft.actions


def waits(state: State, now: float) -> dict[str, Obstacle]:
    """Why each job of `state.queue` does not start."""
    state, on_mig = _by_kind(state)
    draft, serve_those_before = _draft(state, now, None)
    causes = plan_instances(on_mig, now)[1] if on_mig else {}
    found = {name: Obstacle(cause) for name, cause in causes.items() if cause is not Cause.STARTED}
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


def next_deadline(state: State, now: float) -> float | None:
    """When time alone may next change the plan, so that the broker can make it on time."""
    due = list(deadlines(state.claims, state.settings))
    for gpu in state.gpus:
        runs = grace.schedule(gpu, state.claims_on(gpu), state.settings, now)
        due += [gpu.protection.unlent_until, *(r.due for r in runs.values() if r.due < math.inf)]
        if gpu.costs.park.of(gpu.usable) > SLOW_LOAN:
            owners = (claim for claim in state.claims_on(gpu) if claim.idle_after < math.inf)
            factor = state.settings.slow_loan_factor
            due += [c.activity.last_at + c.idle_after * factor + 1e-6 for c in owners]
        if line := line_on(gpu, state.claims_on(gpu), state.settings):
            due += line.deadlines(state.claims_on(gpu))
    return min((time for time in due if time > now), default=None)
