"""Which queued jobs start.

One that does not fit lets later ones pass. Once it has aged, those that passed it are paused for
it. If that is not enough, a GPU is held for it, and host RAM.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..admission.guarantees import suits
from ..memory.budget import Budget, Draft
from ..model.state import QueuedJob, State
from . import backfill
from .placement import Cause, place
from .queue import age_of, in_order

_BLOCKED = (Cause.ROOM, Cause.RAM, Cause.PROMISED)


@dataclass(frozen=True)
class Obstacle:
    cause: Cause
    held: tuple[str, ...] = ()  # the GPUs that are kept for it


class _Bounds:
    """Most jobs cannot start, and this tells so without trying. Its dicts are by usable memory."""

    def __init__(self, budgets: list[Budget]) -> None:
        self._lendable: dict[int, int] = {}
        self._unshared: dict[int, int] = {}
        for budget in budgets:
            usable = budget.gpu.usable
            self._lendable[usable] = max(self._lendable.get(usable, 0), budget.most_to_lend())
            self._unshared[usable] = max(self._unshared.get(usable, 0), budget.unshared)

    def may_start(self, jobs: Iterable[QueuedJob], spare_ram: float) -> list[QueuedJob]:
        """Of those that have not aged; roughly, and never too few."""
        most = {
            u: min(lent, max(spare_ram, self._unshared[u])) for u, lent in self._lendable.items()
        }
        size = max(most.values(), default=0)
        part = max((lent / usable for usable, lent in most.items()), default=0) + 1e-6
        firm = max(self._unshared.values(), default=0) > 0
        return [
            job
            for job in jobs
            if (
                firm
                if job.guaranteed
                else job.share.size.part <= part and job.share.size.size <= size
            )
        ]

    def obstacle(self, job: QueuedJob, aged: bool, spare_ram: float) -> Cause | None:
        cause = Cause.PROMISED if job.guaranteed else Cause.ROOM
        for usable, firm in self._unshared.items():
            if (size := job.share.size.of(usable)) <= (
                firm if job.guaranteed else usable if aged else self._lendable[usable]
            ):
                if job.guaranteed or size <= spare_ram or size <= firm:
                    return None
                cause = Cause.RAM
        return cause


class _Round:
    def __init__(self, draft: Draft, state: State) -> None:
        self._draft, self._state, every = draft, state, list(draft.budgets.values())
        self._budgets = [
            r for r in every if r.gpu.lends and not (r.gpu.drained or r.gpu.booking_on)
        ]
        self._reserved_gpus = state.reserved_gpus
        if not state.partial:
            backfill.move_off_drained(every, self._budgets)
            self._reserved_gpus = backfill.review_reserved_gpus(draft, state, self._budgets)
        self._bounds, self._largest = _Bounds(self._budgets), max(gpu.usable for gpu in state.gpus)
        borrowed = sum(claim.reservation for claim in state.claims if claim.borrows)
        self._ram_with_no_jobs = draft.spare_ram + borrowed + state.borrowed_elsewhere
        self._tried: dict[object, Cause] = {}
        self._may_move, self._kept_ram = not state.partial, 0
        self._ram_for_aged = 0  # beyond what is kept for the first of them

    def _has_reserved(self, job: QueuedJob) -> bool:
        return self._reserved_gpus is not None and self._reserved_gpus.job == job.id

    def worth_ordering(self) -> list[QueuedJob]:
        """Only a user's first can have room made for it."""
        queue, spare, obstacle = self._state.queue, self._draft.spare_ram, self._bounds.obstacle
        held = self._reserved_gpus and self._reserved_gpus.job
        firsts = [job for job in queue if job.first_since < math.inf or job.id == held]
        known = {job.id for job in firsts}
        others = [job for job in self._bounds.may_start(queue, spare) if job.id not in known]
        if self._state.partial and not others and all(obstacle(job, True, spare) for job in firsts):
            return []
        return firsts + others

    def in_order(self, jobs: list[QueuedJob]) -> list[QueuedJob]:
        return sorted(
            in_order(jobs, self._state, self._draft.now), key=lambda j: not self._has_reserved(j)
        )

    def _open_to(self, job: QueuedJob, aged: bool = False) -> list[Budget]:
        """On a held GPU, only one that will have ended before the others there. And the RAM that
        aged jobs wait for is taken only to keep a GPU from standing idle."""
        budgets, reserved_gpus = self._budgets, self._reserved_gpus
        if self._has_reserved(job):
            return budgets
        if (
            reserved_gpus
            and not job.time_limit <= backfill.clear_in(self._draft, reserved_gpus) < math.inf
        ):
            budgets = [budget for budget in budgets if budget.gpu.uuid not in reserved_gpus.gpus]
        if self._ram_for_aged and not (aged or job.guaranteed):
            spare = self._draft.spare_ram - self._ram_for_aged
            budgets = [
                r for r in budgets if job.share.size.of(r.gpu.usable) <= spare or not r.has_a_job
            ]
        return budgets

    def offer(self, job: QueuedJob) -> Cause:
        draft, aged = self._draft, age_of(job, self._state, self._draft.now) > 0
        cause = self._bounds.obstacle(job, aged, draft.spare_ram)
        if not cause and not (budgets := self._open_to(job, aged)):
            cause = Cause.ROOM
        if not cause:
            share = job.share
            like = share.size.text, share.limit.text, share.model, share.compute.share
            terms = job.guaranteed, job.time_limit, job.host_ram
            shape = job.id if aged or self._has_reserved(job) else (like, terms)
            cause = self._tried.get(shape) or place(budgets, job, self._state.queue, aged)
            if cause in (Cause.STARTED, Cause.CLEARING):
                self._bounds = _Bounds(self._budgets)
                return cause
            self._tried[shape] = cause
        if (
            cause in _BLOCKED
            and not (self._reserved_gpus or self._state.partial)
            and (aged or self._may_move)
        ):
            self._reserved_gpus, self._may_move = (
                backfill.make_room(draft, self._budgets, job, aged, self._ram_with_no_jobs),
                False,
            )
        if cause in _BLOCKED and not job.guaranteed and (aged or self._has_reserved(job)):
            self._keep_ram_for(job)
        return cause

    def _keep_ram_for(self, job: QueuedJob) -> None:
        """For itself, and as much for the idle who make way; or small jobs would take it all."""
        size = job.share.size
        # But never most of it, since this job may be waiting for an owner who never rests.
        needed = int(
            min(2 * size.count * size.of(self._largest), max(0, self._ram_with_no_jobs) / 2)
        )
        if self._kept_ram:
            self._ram_for_aged += needed
        else:
            self._draft.spare_ram -= needed
            self._kept_ram = needed

    def give_way(self, serve: Callable[[float], None], since: float) -> None:
        """To paused jobs: RAM comes free only as they end, so none is kept from them."""
        self._draft.spare_ram += self._kept_ram
        serve(since)
        self._draft.spare_ram -= self._kept_ram

    def explain(self, job: QueuedJob, cause: Cause) -> Obstacle:
        if self._reserved_gpus and self._has_reserved(job):
            return Obstacle(cause, self._reserved_gpus.gpus)
        if not (suited := [budget for budget in self._budgets if suits(budget.gpu, job.share)]):
            return Obstacle(Cause.CLOSED)
        withheld = set(suited) - set(self._open_to(job))
        fits = any(
            job.share.size.of(budget.gpu.usable) <= budget.most_to_lend() for budget in withheld
        )
        return Obstacle(
            Cause.RESERVED if fits or (cause is Cause.RAM and self._kept_ram) else cause
        )


def start_jobs(
    draft: Draft, state: State, serve_paused: Callable[[float], None], explain: bool = False
) -> dict[str, Obstacle]:
    """Gives why each job waits, if asked to. Paused jobs go before all but older aged ones."""
    if not (state.queue or state.reserved_gpus or any(gpu.drained for gpu in state.gpus)):
        return {}
    this, waits = _Round(draft, state), {}
    jobs = list(state.queue) if explain else this.worth_ordering()
    jobs = this.in_order(jobs) if jobs else jobs
    aged_by = draft.now - state.settings.ageing
    ahead = max((n for n, job in enumerate(jobs, 1) if job.first_since <= aged_by), default=0)

    for number, job in enumerate(jobs):
        if number == ahead or job.first_since <= aged_by:
            this.give_way(serve_paused, math.inf if number == ahead else job.first_since)
        if (cause := this.offer(job)) is not Cause.STARTED and explain:
            waits[job.id] = this.explain(job, cause)
    this.give_way(serve_paused, math.inf)
    return waits
