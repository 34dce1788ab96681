"""Meets each request for memory in its order, frees memory for it, or refuses it."""

import math
from dataclasses import replace
from operator import itemgetter

from ...common.units import format_size
from ..admission.guarantees import unpromised
from ..model.actions import ClaimAction, Grant, Park, Pin, Refuse, Reserve, Resume, Unreserve
from ..model.state import Claim, Phase, Process
from ..model.transitions import preview
from .budget import Budget, Clearance, Draft
from .overcommit import borrowers_line, serving_order
from .requests import Kind, Request, Right, recalls_of, requests_of, rests
from .victims import parkable


def _may_want(claim: Claim) -> bool:
    return claim.paused or any(p.want or p.phase is Phase.PARKED for p in claim.processes)


def _requests(budget: Budget, claim: Claim) -> list[Request]:
    found = [
        replace(d, right=Right.BURST)
        if d.right is Right.GRACE_RUN and not budget.grace_is_due(d)
        else d
        for d in requests_of(claim, budget.settings, budget.now)
    ]
    if not budget.gpu.lends:
        known = {(request.kind, request.pid) for request in found}
        found += [d for d in recalls_of(claim, budget.now) if (d.kind, d.pid) not in known]
    return found


def waiting_in(draft: Draft) -> list[tuple[Request, Budget]]:
    """Return every request on the node with its GPU's budget, in the order of serving."""
    waiting = [
        (serving_order(claim, request, budget.line, draft.settings, draft.now), request, budget)
        for budget in draft.budgets.values()
        for claim in budget.led_from_here(_may_want)
        for request in _requests(budget, claim)
    ]
    return [(request, budget) for _, request, budget in sorted(waiting, key=itemgetter(0))]


def serve_all(waiting: list[tuple[Request, Budget]]) -> None:
    """Serve these requests in order.

    Serving one request can change its claim's others, so those are worked out afresh.
    """
    for first, budget in waiting:
        for request in _requests(budget, budget.claims[first.claim]):
            if (request.kind, request.pid) == (first.kind, first.pid):
                _serve(budget, request)
        budget.ahead.add(first.pid or 0)


def _serve(budget: Budget, request: Request) -> None:
    claim = budget.claims[request.claim]
    budgets, actions = budget.budgets_of(claim), _fulfilment(claim, request)
    halted = not all(each.gpu.handoff for each in budgets)
    if (budget.gpu.lends and rests(claim, request, budget.now)) or (
        halted and any(isinstance(action, Resume) for action in actions)
    ):
        return
    if (
        request.right is Right.LOAN
        and claim.paused
        and claim.reservation > budget.most_for(request) + claim.held
    ):
        return  # as it mostly is for a paused job, and this is the quick way to tell
    if claim.paused and any(
        r.is_too_soon_for(request, claim.reservation - claim.held) for r in budgets
    ):
        return
    could_be_paused = budget.may_park(claim) and claim.reservation <= budget.draft.spare_ram
    if claim.borrows and claim.paused and not (claim.charge or could_be_paused):
        return
    if request.kind is Kind.GROW and not may_grow(budget, claim, claim.process(request.pid)):
        return
    after, actions = claim, [_with_turn(budget, claim, action) for action in actions]
    for action in actions:
        after = preview(after, action)
    need = after.held - claim.held
    if all(need <= each.free_for(request) for each in budgets) or (
        request.kind is Kind.GROW and need <= 0
    ):
        budget.note_grace(request)
        for action in actions:
            budget.act(
                claim.id, _with_slack(budget, after, action, budget.free_for(request) - need)
            )
        return
    clearances = [each.clearance(request, need) for each in budgets]
    if (
        request.kind is not Kind.GROW
        and after.to_take_back
        and request.right is not Right.GRACE_RUN
    ):
        # Those who make way must leave the RAM that it would take to give them their room back.
        parked = sum(clearance.new_ram for clearance in clearances)
        if parked > max(0, budget.draft.spare_ram):
            return
    if all(_is_worth_clearing(request, clearance) for clearance in clearances):
        for each, clearance in zip(budgets, clearances, strict=True):
            each.clear(clearance, need)
    elif request.kind is Kind.GROW:
        _refuse_if_hopeless(budget, request, clearances[0], need)


def _is_worth_clearing(request: Request, clearance: Clearance) -> bool:
    """In a line, whatever comes free is kept for the first, or small requests could starve it."""
    queues = request.right is Right.GUARANTEE and clearance.postponed
    may_fit_once_trimmed = request.kind is Kind.GROW and bool(clearance.stale)
    return clearance.victims is not None or queues or may_fit_once_trimmed


def _why_not_to_lend(budget: Budget, claim: Claim, process: Process, growth: int) -> str:
    """Empty if growing by this much borrows nothing, or nothing that could not be taken back."""
    after = sum(p.held for p in claim.processes) + growth
    if claim.borrows and not claim.restartable and after > process.host_ram:
        return (
            f"this job borrows, so it must be possible to pause it. That would take "
            f"{format_size(after)} of host RAM, and its machine or memory limit has "
            f"{format_size(int(max(0, process.host_ram)))} left. Use --restartable or --guaranteed."
        )
    if after <= max(claim.guarantee, claim.reservation) or claim.gang:
        return ""
    if not budget.gpu.may_park:
        return (
            "parking has stopped on this GPU, so you cannot go above your guarantee. Tell your "
            "administrator."
        )
    if after > process.host_ram or after - claim.to_take_back > budget.draft.spare_ram:
        return (
            f"going above your guarantee takes {format_size(after)} of spare host RAM, in case "
            "you have to be parked, and your machine or memory limit has less. Stay within your "
            "guarantee, or free some RAM."
        )
    return ""


def may_grow(budget: Budget, claim: Claim, process: Process) -> bool:
    """Say whether a claim's own limits allow what this process wants. If not, refuse it."""
    siblings = [p for p in claim.processes if p is not process]
    growth = process.want - process.charge
    confined = process.pinned and not (claim.restartable or claim.gang)
    if claim.charge + growth > claim.limit:
        reason = ""
    elif confined and claim.pinned + growth > claim.guarantee:
        reason = must_fit_a_guarantee(claim)
    elif not (reason := _why_not_to_lend(budget, claim, process, growth)):
        return True
    if not budget.trim_stale(claim, siblings, process.asked_at):
        budget.act(claim.id, Refuse(process.pid, reason))
    return False


def _fulfilment(claim: Claim, request: Request) -> list[ClaimAction]:
    grace_run = request.right is Right.GRACE_RUN
    if request.kind is Kind.RESERVE:
        parked = (p for p in claim.processes if p.phase is Phase.PARKED)
        return [Reserve(claim.id), *(Resume(p.pid, grace_run) for p in parked)]
    process = claim.process(request.pid)
    return [
        Grant(process.pid, process.want)
        if request.kind is Kind.GROW
        else Resume(process.pid, grace_run)
    ]


def _with_turn(budget: Budget, claim: Claim, action: ClaimAction) -> ClaimAction:
    line = borrowers_line(budget.settings) if claim.is_borrowing_server else budget.line
    if not (line and isinstance(action, Grant | Resume)):
        return action
    process = claim.process(action.pid)
    if isinstance(action, Grant):
        return replace(action, served_at=line.served_at(process, budget.now))
    return replace(action, interrupted=line.is_interrupted(process, budget.now))


def _with_slack(budget: Budget, claim: Claim, action: ClaimAction, spare: int) -> ClaimAction:
    """Up to double a grant out of room that nobody wants, so that few allocations have to ask."""
    if not isinstance(action, Grant):
        return action
    process = claim.process(action.pid)
    if not budget.is_stale(process, -math.inf):
        return action  # someone has just needed the slack
    on_gpu = sum(p.held for p in claim.processes)
    caps = [action.size, claim.limit - claim.charge]
    if claim.borrows and not claim.restartable and process.host_ram < math.inf:
        caps.append(int(process.host_ram) - on_gpu)
    if claim.gang:
        return replace(action, size=action.size + max(0, min(caps)))
    own = max(claim.guarantee, claim.reservation)
    caps.append(spare + claim.held - on_gpu)
    if on_gpu <= own:
        caps.append(own - on_gpu)
    elif _why_not_to_lend(budget, claim, process, 2 * action.size):
        return action
    if process.pinned and not claim.restartable:
        caps.append(claim.guarantee - claim.pinned)
    return replace(action, size=action.size + max(0, min(caps)))


def _refuse_if_hopeless(budget: Budget, request: Request, clearance: Clearance, need: int) -> None:
    """A guarantee waits for moves, however long; it fails only for memory that we cannot move."""
    assert request.pid is not None
    overdue = budget.now - request.since >= budget.settings.max_wait
    if request.right is not Right.GUARANTEE:
        if not clearance.postponed or (overdue and not clearance.awaits_a_move):
            budget.act(request.claim, Refuse(request.pid))
        return
    outside = budget.gpu.foreign + sum(map(budget.immovable, budget.claims.values()))
    hopeless = budget.beyond_reach(budget.claims[request.claim], need) if budget.line else outside
    if overdue and hopeless:
        held = "too much" if budget.line else format_size(outside)
        reason = (
            f"processes that gpufrac cannot move are using {held} of this GPU, so your guarantee "
            "cannot be met. Tell your administrator."
        )
        budget.act(request.claim, Refuse(request.pid, reason, obstructed=True))


def _allocates_in_a_capture(process: Process) -> bool:
    return process.capturing and process.want > process.grant


def let_captures_finish(budget: Budget) -> None:
    """Answer the allocations inside graph captures, in processes that are about to be parked.

    A park would spoil an open capture, so it waits for the capture to end. PyTorch allocates inside
    nearly every capture, so that must be answered first, or each would wait for the other.
    """
    for claim in budget.led_from_here(lambda c: any(map(_allocates_in_a_capture, c.processes))):
        for process in filter(_allocates_in_a_capture, claim.processes):
            _answer(budget, budget.claims[claim.id], process)


def _answer(budget: Budget, claim: Claim, process: Process) -> None:
    if not may_grow(budget, claim, process):
        return
    grant = Grant(process.pid, process.want)
    need = preview(claim, grant).held - claim.held
    if need <= max(0, budget.free):
        budget.act(claim.id, grant)
    elif claim.held + need <= claim.guarantee:
        # What this process holds counts as free soon, but it will not be until the capture ends.
        request = Request(Kind.GROW, Right.GUARANTEE, process.asked_at, claim.id, process.pid)
        budget.clear(budget.clearance(request, need + process.held), need)
    else:
        trimming = [
            budget.trim_stale(other, other.processes, process.asked_at)
            for other in list(budget.claims.values())
        ]
        if not any(trimming):
            budget.act(claim.id, Refuse(process.pid))


_TAKES_TURNS = (
    "managed or shared GPU memory cannot be parked, and notebooks on this GPU take turns by being "
    "parked. Do without it, or ask your administrator for a share on another GPU."
)


def _is_untidy(claim: Claim) -> bool:
    return any(p.park_asked or p.pinning or p.grant > p.used for p in claim.processes)


def tidy(budget: Budget) -> None:
    """Do what needs no memory: parks that were asked for, pins, and trims."""
    for claim in budget.led_from_here(_is_untidy):
        _tidy(budget, claim)


def _tidy(budget: Budget, claim: Claim) -> None:
    asked = [p for p in claim.processes if p.park_asked and budget.may_park(claim)]
    if asked and claim.reservation:
        budget.act(claim.id, Unreserve(claim.id))
    for process in claim.processes if asked and claim.reservation else asked:
        if parkable(process, budget.now):
            budget.act(claim.id, Park(process.pid))
    for pid in [p.pid for p in claim.processes if p.pinning and p.phase is Phase.RUNNING]:
        _decide_pin(budget, budget.claims[claim.id], pid)
    slack = [p for p in budget.claims[claim.id].processes if p.grant > p.used]
    if slack and (claim.charge > claim.limit or claim.paused or budget.free < 0):
        budget.trim_stale(claim, slack, -math.inf)


def must_fit_a_guarantee(claim: Claim) -> str:
    """Return the reason why memory that cannot be parked has been refused."""
    cause = "managed or shared GPU memory cannot be parked, so it must fit in a guarantee"
    if claim.borrows:
        return f"{cause}, and this job only borrows. Submit it with --restartable or --guaranteed."
    return (
        f"{cause}, and yours is {format_size(claim.guarantee)}. Use less of it, or ask for a "
        "larger share."
    )


def _decide_pin(budget: Budget, claim: Claim, pid: int) -> None:
    process = claim.process(pid)
    if process.phase is not Phase.RUNNING or (claim.restartable and claim.paused):
        return
    pinned = [p for p in claim.processes if p.pinned or p is process]
    fits = claim.guarantee and (claim.gang or sum(p.charge for p in pinned) <= claim.guarantee)
    others = [other for other in budget.claims.values() if other is not claim]
    shared = budget.line and claim.guarantee > unpromised(budget.gpu, others, fixed=True)
    if fits and not claim.fixed and (shared or len(budget.gpu.booked_for) > 1):
        budget.act(claim.id, Refuse(pid, _TAKES_TURNS))
    elif fits or claim.restartable:
        budget.act(claim.id, Pin(pid))
    elif not budget.trim_stale(claim, pinned, process.asked_at):
        budget.act(claim.id, Refuse(pid, must_fit_a_guarantee(claim)))
