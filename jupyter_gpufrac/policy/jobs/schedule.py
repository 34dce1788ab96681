"""Which queued jobs start.

One that does not fit lets later ones pass. Once it has aged, those that passed it are paused for
it. If that is not enough, a GPU is reserved for it, and host RAM.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..admission.guarantees import suits
from ..memory.budget import Budget, Draft
from ..model.state import NEVER, QueuedJob, State
from . import backfill
from .life_cycle import has_aged
from .placement import Cause, place, start_in_booking
from .queue import age_of, in_order

_BLOCKED = (Cause.ROOM, Cause.RAM, Cause.PROMISED)


@dataclass(frozen=True)
class Obstacle:
    """Why a job waits."""

    cause: Cause
    reserved: tuple[str, ...] = ()  # the GPUs that are kept for it


def guaranteed_go_first(state: State) -> bool:
    """Say whether a borrower could take the room that is being made for a guaranteed job.

    Most guaranteed jobs start at once, and then ask for memory as any owner does. But a job of
    several GPUs, or one without the gate, stays in the queue until all of its memory is free.
    """
    booked = any(gpu.booked_parts for gpu in state.gpus)
    if not any(job.reserves if job.guaranteed else booked and not job.gated for job in state.queue):
        return False
    may_borrow = (c.borrows or c.limit > c.guarantee * c.count for c in state.claims)
    return any(may_borrow) or not all(job.guaranteed for job in state.queue)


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
        can_promise = max(self._unshared.values(), default=0) > 0

        def may_fit(job: QueuedJob) -> bool:
            if job.guaranteed:
                return can_promise
            return job.share.size.part <= part and job.share.size.size <= size

        return [job for job in jobs if may_fit(job)]

    def obstacle(self, job: QueuedJob, aged: bool, spare_ram: float) -> Cause | None:
        cause = Cause.PROMISED if job.guaranteed else Cause.ROOM
        for usable, firm in self._unshared.items():
            size = job.share.size.of(usable)
            if job.guaranteed:
                if size <= firm:
                    return None
            elif size <= (usable if aged else self._lendable[usable]):
                if size <= spare_ram or size <= firm:
                    return None
                cause = Cause.RAM
        return cause


class _Round:
    """One pass through the queue."""

    def __init__(self, draft: Draft, state: State) -> None:
        self._draft = draft
        self._state = state
        every = list(draft.budgets.values())
        self._budgets = [
            b for b in every if b.gpu.lends and not (b.gpu.drained or b.gpu.booking_on)
        ]
        backfill.move_off_drained(every, self._budgets)
        self._reserved = backfill.review_reserved_gpus(draft, state, self._budgets)
        self._bounds = _Bounds(self._budgets)
        self._largest = max(gpu.usable for gpu in state.gpus)
        borrowed = sum(claim.reservation for claim in state.claims if claim.borrows)
        self._ram_with_no_jobs = draft.spare_ram + borrowed
        self._tried: dict[object, Cause] = {}
        self._may_move = True  # only the first job that is blocked may have others moved for it
        self._kept_ram = 0  # for the first job that has aged
        self._ram_for_aged = 0  # for the rest of those

    def _has_reserved(self, job: QueuedJob) -> bool:
        return self._reserved is not None and self._reserved.job == job.id

    def start_those_with_bookings(self) -> set[str]:
        """Start the jobs that fit in their users' bookings, ahead of everything in the queue."""
        booked = [budget for budget in self._budgets if budget.gpu.booked_parts]
        queue = self._state.queue if booked else ()
        return {job.id for job in queue if start_in_booking(booked, job)}

    def worth_ordering(self) -> list[QueuedJob]:
        """Return the jobs that might start now, and those for which room may be made."""
        queue = self._state.queue
        firsts = [job for job in queue if job.first_since < math.inf or self._has_reserved(job)]
        known = {job.id for job in firsts}
        others = self._bounds.may_start(queue, self._draft.spare_ram)
        return firsts + [job for job in others if job.id not in known]

    def in_order(self, jobs: list[QueuedJob]) -> list[QueuedJob]:
        ordered = in_order(jobs, self._state, self._draft.now)
        return sorted(ordered, key=lambda job: not self._has_reserved(job))

    def _open_to(self, job: QueuedJob, aged: bool = False) -> list[Budget]:
        """Return the GPUs on which this job may start.

        A reserved GPU takes it only if it will have ended before the other jobs there. The RAM that
        aged jobs wait for is taken only to keep a GPU from standing idle.
        """
        budgets, reserved = self._budgets, self._reserved
        if self._has_reserved(job):
            return budgets
        if reserved and not job.time_limit <= backfill.clear_in(self._draft, reserved) < math.inf:
            budgets = [budget for budget in budgets if budget.gpu.uuid not in reserved.gpus]
        if self._ram_for_aged and not (aged or job.guaranteed):
            spare = self._draft.spare_ram - self._ram_for_aged
            size = job.share.size
            budgets = [b for b in budgets if size.of(b.gpu.usable) <= spare or not b.has_a_job]
        return budgets

    def _try_to_place(self, job: QueuedJob, aged: bool) -> Cause:
        cause = self._bounds.obstacle(job, aged, self._draft.spare_ram)
        if cause:
            return cause
        budgets = self._open_to(job, aged)
        if not budgets:
            return Cause.ROOM
        # Jobs that are alike are blocked alike, so only the first of them is tried.
        share = job.share
        like = share.size.text, share.limit.text, share.model, share.compute.share
        terms = job.guaranteed, job.time_limit, job.host_ram
        shape = job.id if aged or self._has_reserved(job) else (like, terms)
        cause = self._tried.get(shape) or place(budgets, job, self._state.queue, aged)
        if cause in (Cause.STARTED, Cause.CLEARING):
            self._bounds = _Bounds(self._budgets)
        else:
            self._tried[shape] = cause
        return cause

    def place_the_guaranteed(self, jobs: list[QueuedJob]) -> dict[str, Cause]:
        """Return those that have started, or for which room is being made."""
        causes = {job.id: self._try_to_place(job, aged=False) for job in jobs if job.guaranteed}
        return {name: cause for name, cause in causes.items() if cause not in _BLOCKED}

    def offer(self, job: QueuedJob) -> Cause:
        """Start a job if that is possible, and otherwise do what its wait has earned it."""
        aged = age_of(job, self._state, self._draft.now) > 0
        cause = self._try_to_place(job, aged)
        if cause not in _BLOCKED:
            return cause
        if not self._reserved and (aged or self._may_move):
            ram = self._ram_with_no_jobs
            self._reserved = backfill.make_room(self._draft, self._budgets, job, aged, ram)
            self._may_move = False
        if not job.guaranteed and (aged or self._has_reserved(job)):
            self._keep_ram_for(job)
        return cause

    def _keep_ram_for(self, job: QueuedJob) -> None:
        """Keep RAM for a job and for the idle who make way for it, or small jobs would take it."""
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
        """Serve paused jobs. RAM comes free only as they end, so none is kept from them."""
        self._draft.spare_ram += self._kept_ram
        serve(since)
        self._draft.spare_ram -= self._kept_ram

    def explain(self, job: QueuedJob, cause: Cause) -> Obstacle:
        if self._reserved and self._has_reserved(job):
            return Obstacle(cause, self._reserved.gpus)
        suited = [budget for budget in self._budgets if suits(budget.gpu, job.share)]
        if not suited:
            return Obstacle(Cause.CLOSED)
        withheld = set(suited) - set(self._open_to(job))
        would_fit = any(job.share.size.of(b.gpu.usable) <= b.most_to_lend() for b in withheld)
        if would_fit or (cause is Cause.RAM and self._kept_ram):
            return Obstacle(Cause.RESERVED)
        return Obstacle(cause)


def start_jobs(
    draft: Draft, state: State, serve_paused: Callable[[float], None], explain: bool = False
) -> dict[str, Obstacle]:
    """Start the jobs that can start. With `explain`, return why each of the others waits.

    `serve_paused(since)` serves the paused jobs that came into line by then. Paused jobs go before
    all queued ones, except for those that have aged and are older. With `NEVER`, it serves the
    borrowers that had to wait only for `guaranteed_go_first`.
    """
    if not (state.queue or state.reserved_gpus or any(gpu.drained for gpu in state.gpus)):
        return {}
    this = _Round(draft, state)
    booked = this.start_those_with_bookings()
    jobs = list(state.queue) if explain else this.worth_ordering()
    jobs = [job for job in jobs if job.id not in booked]
    jobs = this.in_order(jobs) if jobs else jobs
    placed = this.place_the_guaranteed(jobs) if guaranteed_go_first(state) else {}
    this.give_way(serve_paused, NEVER)
    aged = [has_aged(job, state.settings, draft.now) for job in jobs]
    after_the_aged = max((n for n, is_aged in enumerate(aged, 1) if is_aged), default=0)
    waits = {}
    for number, job in enumerate(jobs):
        if number == after_the_aged:
            this.give_way(serve_paused, math.inf)
        elif aged[number]:
            this.give_way(serve_paused, job.first_since)
        cause = placed.get(job.id) or this.offer(job)
        if explain and cause is not Cause.STARTED:
            waits[job.id] = this.explain(job, cause)
    this.give_way(serve_paused, math.inf)
    return waits
