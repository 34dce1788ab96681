"""`plan` turns the state of a node into the actions to take now.

It keeps nothing between calls, so asking again is always safe. Memory counts as free only once a
park has ended, so one request may take several plans: one trims grants, the next orders parks, and
a later one hands the memory over.

A plan takes each claim's GPU and guarantee as given. `admission/standing.py` changes those first.

A plan is drawn up on scratch paper, with one `Budget` for each GPU. Each action is entered there
as it is chosen, so every later step sees its effect. The steps are:

1. Do what needs no memory: parks that owners asked for, pins, and trims. These come first because
   they can only free memory, or decide what can never be freed.
2. Answer allocations inside open graph captures. A park waits for its capture to end, so leaving
   these for later would make each wait for the other.
3. Serve the processes that wait for memory, from the strongest right to the weakest: guarantees
   and grace runs, then bursts and borrowing servers, then cells that may never use the GPU, then
   loans. Memory that an earlier request waits for is set aside, so a small late request cannot
   starve it.
4. Start queued jobs. They come after paused jobs, which already use host RAM and have work to lose.
   There are two exceptions. A job that has aged goes before the paused jobs that once passed it.
   And while a guaranteed job needs its memory before it can start, guaranteed jobs go before
   everyone who borrows.
5. Call off queued parks whose memory nobody wants any more, and end grace runs. This is last,
   because only now is it known what everyone needs.
6. Plan the GPUs in MIG mode. They share nothing with the others, since nothing is parked there.

When someone has to make way, the least harmful go first: idle kernels, which lose nothing; then
jobs, which agreed to be paused; then claims above their guarantee; and last whatever has to be
stopped. `memory/victims.py` has the whole order.

The actions must be carried out in the order in which they are returned. For example, a claim is
reserved before its processes are resumed.
"""

import math
from collections.abc import Callable, Container
from dataclasses import replace

from .admission.guarantees import owed_ram
from .admission.rearrange import wants_the_gpu
from .jobs.placement import Cause
from .jobs.schedule import Obstacle, guaranteed_go_first, start_jobs
from .memory import grace
from .memory.allocate import let_captures_finish, serve_all, tidy, waiting_in
from .memory.budget import Budget, Draft
from .memory.finish import call_off_needless_parks, close_grace_run
from .memory.overcommit import borrowers_line, line_on
from .memory.requests import OWNERS_RIGHTS, Request, deadlines, requests_of
from .mig.board import Board
from .mig.plan import plan_instances
from .model.actions import Action
from .model.costs import SLOW_LOAN
from .model.state import NEVER, Gpu, State


def _can_be_planned_alone(state: State, gpu: Gpu, now: float) -> bool:
    """Not while a claim of several GPUs waits: what has come free for it would go to others."""
    several = (claim for claim in state.claims_on(gpu) if claim.gang)
    return not any(any(requests_of(claim, state.settings, now)) for claim in several)


def _draft(
    state: State, now: float, only: Container[str] | None
) -> tuple[Draft, Callable[[float], None]]:
    """With the requests served, except for those that must wait for a queued job."""
    draft = Draft(state.settings, now, state.host_ram - owed_ram(state))
    for gpu in state.gpus:
        if only is None or (gpu.uuid in only and _can_be_planned_alone(state, gpu, now)):
            Budget(gpu, state.claims_on(gpu), draft)
    for budget in draft.budgets.values():
        tidy(budget)
        let_captures_finish(budget)
    oldest = min([job.first_since for job in state.queue], default=math.inf)
    passed_since = oldest if now - oldest >= state.settings.ageing else math.inf
    first: list[tuple[Request, Budget]] = []
    later: list[tuple[float, Request, Budget]] = []
    borrowers_wait = guaranteed_go_first(state)
    for request, budget in waiting_in(draft):
        claim = budget.claims[request.claim]
        if claim.borrows and claim.paused and claim.in_line_since > passed_since:
            later.append((claim.in_line_since, request, budget))
        elif borrowers_wait and request.right not in OWNERS_RIGHTS:
            later.append((NEVER, request, budget))
        else:
            first.append((request, budget))
    serve_all(first)

    def serve_those_before(since: float) -> None:
        due = [(request, budget) for in_line, request, budget in later if in_line <= since]
        later[:] = [entry for entry in later if entry[0] > since]
        serve_all(due)

    return draft, serve_those_before


def _by_kind(state: State) -> tuple[State, State | None]:
    """Without the GPUs in MIG mode, and with only their queue."""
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
    """Return the actions to take now. With `only`, serve just those GPUs, and start no job."""
    state, on_mig = _by_kind(state)
    draft, serve_those_before = _draft(state, now, only)
    if only is None:
        start_jobs(draft, state, serve_those_before)
        serve_those_before(math.inf)
        for budget in draft.budgets.values():
            call_off_needless_parks(budget)
            close_grace_run(budget)
        draft.actions += plan_instances(on_mig, Board(on_mig, now), now)[0] if on_mig else []
    return draft.actions


def waits(state: State, now: float) -> dict[str, Obstacle]:
    """Return why each job of `state.queue` does not start."""
    state, on_mig = _by_kind(state)
    draft, serve_those_before = _draft(state, now, None)
    causes = plan_instances(on_mig, Board(on_mig, now), now)[1] if on_mig else {}
    found = {name: Obstacle(cause) for name, cause in causes.items() if cause is not Cause.STARTED}
    return found | start_jobs(draft, state, serve_those_before, explain=True)


def lendable(state: State, now: float) -> dict[str, int]:
    """Return for each GPU the largest loan that could begin now, and be taken back."""
    draft, serve_those_before = _draft(_by_kind(state)[0], now, None)
    serve_those_before(math.inf)
    ram = draft.spare_ram  # for the borrower, and for the idle who make way
    return {
        uuid: int(max(0, min(budget.most_to_lend(), ram, (ram + budget.free) / 2)))
        for uuid, budget in draft.budgets.items()
        if budget.gpu.may_park
        and budget.gpu.lends
        and not (budget.gpu.drained or budget.gpu.booking_on)
    }


def next_deadline(state: State, now: float) -> float | None:
    """Return when time alone may next change the plan, so that it can be made on time."""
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
        borrowers = [claim for claim in state.claims_on(gpu) if claim.is_borrowing_server]
        if len(borrowers) > 1 and any(map(wants_the_gpu, borrowers)):
            due += borrowers_line(state.settings).deadlines(borrowers)
            due += [p.moved_at + state.settings.min_stay for c in borrowers for p in c.processes]
    return min((time for time in due if time > now), default=None)
