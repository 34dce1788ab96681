"""Makes room where parking is not enough: reserves GPUs for a job, and moves other jobs."""

import math
from dataclasses import replace

from ..admission.guarantees import alike, suits
from ..memory.budget import Budget, Draft
from ..model.actions import Requeue, ReserveGpus
from ..model.share import is_model
from ..model.state import Claim, QueuedJob, ReservedGpus, State

RESTART_COST = 60.0  # seconds, beside the work that is done again


def _jobs(budget: Budget) -> list[Claim]:
    return [claim for claim in budget.claims.values() if claim.job]


def _size(claim: Claim) -> int:
    return max(claim.reservation, claim.guarantee)


def _has_homes(jobs: list[Claim], budgets: list[Budget]) -> bool:
    """Whether each could start on one of these at once."""
    left = {budget: budget.most_to_lend() for budget in budgets}
    for job in sorted(jobs, key=_size, reverse=True):
        homes = [b for b in left if _size(job) <= left[b] and is_model(b.gpu.name, job.model)]
        if job.guarantee:
            homes = [b for b in homes if _size(job) <= b.unshared]
        if len(homes) < job.count:
            return False
        for budget in sorted(homes, key=left.__getitem__)[: job.count]:
            left[budget] -= _size(job)
    return True


def move_off_drained(every: list[Budget], open_budgets: list[Budget]) -> None:
    """Move restartable jobs off drained GPUs. A job with nowhere to go runs on."""
    drained = [
        budget
        for budget in every
        if budget.gpu.drained and budget.gpu.readable and budget.gpu.lends
    ]
    leaving = {c.id: c for budget in drained for c in budget.claims.values() if c.stopping}
    for budget in drained:
        for job in [
            claim for claim in budget.claims.values() if claim.movable and not claim.stopping
        ]:
            if _has_homes([*leaving.values(), job], open_budgets):
                budget.act(job.id, Requeue(job.id, move=True))
                leaving[job.id] = job


def _left(job: Claim, now: float) -> float:
    """With no time limit to go by, a job is taken to be half way."""
    ran = job.ran_for(now)
    return 0 if job.stopping else max(0, job.time_limit - ran) if job.time_limit < math.inf else ran


def clear_in(draft: Draft, reserved_gpus: ReservedGpus) -> float:
    """Return the seconds until time limits will have ended the jobs on the reserved GPUs."""
    budgets = [draft.budgets[uuid] for uuid in reserved_gpus.gpus if uuid in draft.budgets]
    ends = (job.time_limit - job.ran_for(draft.now) for budget in budgets for job in _jobs(budget))
    return max(ends, default=0)


def review_reserved_gpus(
    draft: Draft, state: State, open_budgets: list[Budget]
) -> ReservedGpus | None:
    """Return the reservation of GPUs, if it still stands.

    It ends with its job's wait, or once owners alone have been in the way for `ageing`.
    """
    reserved_gpus = state.reserved_gpus
    if reserved_gpus is None:
        return None
    budgets = [budget for budget in open_budgets if budget.gpu.uuid in reserved_gpus.gpus]
    has_jobs, waited = any(map(_jobs, budgets)), draft.now - reserved_gpus.since
    stands = len(budgets) == len(reserved_gpus.gpus) and any(
        job.id == reserved_gpus.job for job in state.queue
    )
    if not stands or (not has_jobs and waited > state.settings.ageing):
        reserved_gpus = None
    elif has_jobs and waited > state.settings.ageing / 10:
        reserved_gpus = replace(reserved_gpus, since=draft.now)
    if reserved_gpus is not state.reserved_gpus:
        draft.actions.append(ReserveGpus(reserved_gpus))
    return reserved_gpus


def _could_be_paused(budget: Budget, size: int, spare_ram: float) -> bool:
    """Were all jobs gone."""
    idle_to_park = max(0, size - budget.free - sum(job.held for job in _jobs(budget)))
    firm = budget.unshared + sum(job.promised for job in _jobs(budget))
    return size <= firm or (budget.gpu.may_park and size + idle_to_park <= spare_ram)


def _in_the_way(budget: Budget, job: QueuedJob, spare_ram: float) -> list[Claim] | None:
    """The jobs that would have to go, those that end soonest; None if that would not be enough."""
    size = job.share.size.of(budget.gpu.usable)
    if budget.gpu.booked_for if job.guaranteed else not _could_be_paused(budget, size, spare_ram):
        return None
    short, found = size - (budget.unshared if job.guaranteed else budget.most_to_lend()), []
    for other in sorted(_jobs(budget), key=lambda other: _left(other, budget.now)):
        frees = other.promised if job.guaranteed else other.held_after_parks
        if short > 0 and (frees or (other.paused and not job.guaranteed)):
            found.append(other)
            short -= frees
    return found if short <= 0 else None


def _is_worth_moving(jobs: list[Claim], job: QueuedJob, usable: int, now: float) -> bool:
    """The gain is the big job's wait, and the loss their work, each by the memory that it takes."""
    size = job.share.size.count * job.share.size.of(usable)
    if not jobs or not all(
        other.movable and not other.stopping and _size(other) * other.count < size for other in jobs
    ):
        return False
    loss = sum(_size(other) * other.count * (other.ran_for(now) + RESTART_COST) for other in jobs)
    return size * max(_left(other, now) for other in jobs) > loss


def make_room(
    draft: Draft, budgets: list[Budget], job: QueuedJob, aged: bool, spare_ram: float
) -> ReservedGpus | None:
    """Reserve GPUs for a blocked job, and move other jobs off them if that is worth it.

    `spare_ram` is what there would be with no jobs.
    """
    suited = (budget for budget in budgets if suits(budget.gpu, job.share))
    blockers = {
        budget: found
        for budget in suited
        if (found := _in_the_way(budget, job, spare_ram)) is not None
    }

    def soonest(budget: Budget) -> float:
        return max((_left(other, draft.now) for other in blockers[budget]), default=0)

    def cheapest(budget: Budget) -> tuple[bool, float]:
        lost = sum(_size(other) * other.ran_for(draft.now) for other in blockers[budget])
        return not all(other.movable for other in blockers[budget]), lost

    def choose(order: list[Budget]) -> list[Budget]:
        return [draft.budgets[g.uuid] for g in alike((r.gpu for r in order), job.share.size.count)]

    chosen = choose(sorted(blockers, key=cheapest))
    if not chosen:
        return None
    moved = {other.id: (budget, other) for budget in chosen for other in blockers[budget]}
    others, homes = [other for _, other in moved.values()], [b for b in budgets if b not in chosen]
    if _is_worth_moving(others, job, chosen[0].gpu.usable, draft.now) and _has_homes(others, homes):
        for budget, other in moved.values():
            budget.act(other.id, Requeue(other.id, move=True))
    elif aged:
        chosen = choose(sorted(blockers, key=soonest))
    else:
        return None
    reserved_gpus = ReservedGpus(job.id, tuple(r.gpu.uuid for r in chosen), draft.now)
    draft.actions.append(ReserveGpus(reserved_gpus))
    return reserved_gpus
