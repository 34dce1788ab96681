"""Chooses the GPU for one queued job.

It goes where the parks are quickest, then where it is least likely to be paused, and then where it
adds least waste.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ..admission.guarantees import alike, choose_gpu, has_time_for, left_in_booking, sizes_on, suits
from ..admission.packing import added_waste, mix_on
from ..memory.budget import Budget, Clearance
from ..memory.requests import Kind, Request, Right
from ..model.state import Claim, QueuedJob
from .life_cycle import claim_for

MIX_FROM = 32  # so many queued jobs stand for the usual ones


class Cause(Enum):
    """What became of a job in one plan: it started, or this is why not."""

    STARTED = "started"
    CLEARING = "clearing"  # room is being made
    ROOM = "room"
    RAM = "ram"  # it could not be paused again
    PROMISED = "promised"  # no GPU has that much left to guarantee
    RESERVED = "reserved"  # for another job
    CLOSED = "closed"  # no GPU that suits it takes jobs
    INSTANCE = "instance"  # on MIG, none is free and none can be made
    NEXT = "next"  # likewise, and a slot is held for it


@dataclass(frozen=True)
class _Option:
    budget: Budget
    claim: Claim
    clearance: Clearance
    waits: bool  # for memory that is not free yet


def _option(budget: Budget, job: QueuedJob, request: Request) -> _Option | None:
    claim = claim_for(job, budget.gpu.uuid, *sizes_on(budget.gpu, job.share), budget.now)
    if not claim.held or claim.held <= budget.free_for(request):
        return _Option(budget, claim, Clearance(request, [], []), waits=False)
    clearance = budget.clearance(request, claim.held)
    return None if clearance.victims is None else _Option(budget, claim, clearance, waits=True)


def _can_promise(budgets: list[Budget], job: QueuedJob) -> list[Budget]:
    budgets = [budget for budget in budgets if has_time_for(job.share, budget.claims.values())]
    budgets = [
        budget for budget in budgets if job.share.size.of(budget.gpu.usable) <= budget.unshared
    ]
    if job.share.size.count > 1:
        return budgets
    gpu = choose_gpu({budget.gpu: budget.claims.values() for budget in budgets}, job.share)
    return [budget for budget in budgets if budget.gpu == gpu]


def _pausable(options: Sequence[_Option], job: QueuedJob) -> bool:
    """When the owner comes back, both sides of the swap are in host RAM at once."""
    ram = sum(option.claim.held + option.clearance.new_ram for option in options)
    spare = options[0].budget.draft.spare_ram
    own = sum(option.claim.held for option in options)
    within_its_limit = own <= job.host_ram or job.restartable
    return (
        ram <= spare and within_its_limit and all(option.budget.gpu.may_park for option in options)
    )


def _without_borrowing(options: Sequence[_Option]) -> list[_Option]:
    """One that could never be paused takes only room that is promised to nobody."""
    if any(option.claim.held > option.budget.unshared for option in options):
        return []
    claim = options[0].claim
    compute = replace(claim.compute, share=None)
    firm = replace(claim, guarantee=claim.held, compute=compute, restartable=False)
    return [replace(option, claim=replace(firm, gpu=option.claim.gpu)) for option in options]


def start_in_booking(budgets: list[Budget], job: QueuedJob) -> bool:
    """Give a job a guarantee out of its user's booking, and say whether it fitted there.

    It begins without its reservation, and then asks for that with the right of any owner. Without
    the gate it could not wait for that, so it stays queued while room is made.
    """

    def has_room(budget: Budget) -> bool:
        gpu, claims = budget.gpu, budget.claims.values()
        fits = job.share.size.of(gpu.usable) <= left_in_booking(gpu, claims, job.user, job.groups)
        return fits and suits(gpu, job.share) and has_time_for(job.share, claims)

    roomy = sorted(filter(has_room, budgets), key=lambda budget: -budget.free)
    gpus = alike((budget.gpu for budget in roomy), job.share.size.count)
    if not gpus:
        return False
    draft = roomy[0].draft
    job = replace(job, guaranteed=True, needs_booking=not job.guaranteed)
    if not job.gated:
        request = Request(Kind.RESERVE, Right.GUARANTEE, job.since, job.id, None)
        options = [o for gpu in gpus if (o := _option(draft.budgets[gpu.uuid], job, request))]
        if len(options) < len(gpus):
            return False
        _take(options)
        return True
    claim = claim_for(job, gpus[0].uuid, *sizes_on(gpus[0], job.share), draft.now)
    gang = tuple(gpu.uuid for gpu in gpus) if len(gpus) > 1 else ()
    draft.budgets[claim.gpu].start(replace(claim, gang=gang, reserved=False))
    return True


def place(budgets: list[Budget], job: QueuedJob, queue: Sequence[QueuedJob], aged: bool) -> Cause:
    """Start it, or begin to make room for it, or say why not."""
    size, right = job.share.size, Right.GUARANTEE if job.guaranteed else Right.LOAN
    request = Request(
        Kind.RESERVE, right, job.since, job.id, None, job.first_since if aged else math.inf
    )
    budgets = [budget for budget in budgets if suits(budget.gpu, job.share)]
    if job.guaranteed:
        budgets = _can_promise(budgets, job)
        if len(budgets) < size.count:
            return Cause.PROMISED
    else:
        budgets = [
            budget for budget in budgets if size.of(budget.gpu.usable) <= budget.most_for(request)
        ]
        budgets = [b for b in budgets if not b.is_too_soon_for(request, size.of(b.gpu.usable))]

    def cost(option: _Option) -> tuple[float, ...]:
        budget, usable = option.budget, option.budget.gpu.usable
        mixes = budget.draft.mixes
        if usable not in mixes:
            usual = queue[:: len(queue) // MIX_FROM + 1]
            mixes[usable] = mix_on(usable, (each.share.size.of(usable) for each in usual))
        waste = added_waste(mixes[usable], usable, budget.most_to_lend(), option.claim.held)
        promised = budget.gpu.usable - budget.unshared
        parks = sum(budget.gpu.costs.park.of(v.size) for v in option.clearance.victims or ())
        return parks, option.waits, promised, waste, budget.free

    if size.count == 1 and not job.guaranteed:  # where nobody need be parked comes first anyway
        roomy = [
            budget for budget in budgets if size.of(budget.gpu.usable) <= budget.free_for(request)
        ]
        budgets = roomy if roomy and all(budget.gpu.may_park for budget in roomy) else budgets
    options = [option for budget in budgets if (option := _option(budget, job, request))]
    if len(options) > 1:
        options.sort(key=cost)
    choices = [[option] for option in options]
    if size.count > 1:
        gang = alike((option.budget.gpu for option in options), size.count)
        by_uuid = {option.budget.gpu.uuid: option for option in options}
        choices = [[by_uuid[gpu.uuid] for gpu in gang]] if gang else []
    for chosen in choices:
        if job.guaranteed or _pausable(chosen, job):
            return _take(chosen)
        firm = _without_borrowing(chosen)
        if firm:
            return _take(firm)
    return Cause.RAM if choices else Cause.ROOM


def _take(options: list[_Option]) -> Cause:
    if any(option.waits for option in options):
        for option in options:
            option.budget.clear(option.clearance, option.claim.held)
        return Cause.CLEARING
    gang = tuple(option.budget.gpu.uuid for option in options) if len(options) > 1 else ()
    options[0].budget.start(replace(options[0].claim, gang=gang))
    return Cause.STARTED
