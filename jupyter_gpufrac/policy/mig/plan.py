"""Which jobs start, move or leave on MIG, and which instances are made and destroyed.

A job is first given a slot, and starts once an instance stands empty there. One that does not fit
lets later ones pass until it has aged. Then the slot with the fewest jobs on it is reserved for it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..jobs.life_cycle import claim_for, has_aged, may_restart
from ..jobs.placement import Cause
from ..jobs.queue import in_order
from ..model.actions import Action, AwaitSlots, Create, Destroy, GiveUp, Requeue, Start, Stop
from ..model.mig_layout import GpuSlot, Layout
from ..model.share import Compute
from ..model.state import Claim, QueuedJob, State
from .admission import slots_for
from .board import Board, Choices, Way


def overlapping(state: State, where: GpuSlot) -> list[Claim]:
    """Return the claims whose slots overlap this one."""
    there = (claim for claim in state.claims if claim.gpu == where.gpu)
    return [claim for claim in there if claim.slot and claim.slot.mask & where.slot.mask]


def _lends(owner: Claim, now: float) -> bool:
    settled = now - owner.since >= owner.idle_after and owner.may_lend(owner.activity, now)
    return settled and bool(owner.guarantee) and not (owner.job or owner.processes)


def _borrows(job: QueuedJob) -> bool:
    """Nothing can be parked on MIG, so only a job that can be stopped borrows."""
    return may_restart(job.restartable, job.restarts) and not job.guaranteed


def _claim_on(where: GpuSlot, job: QueuedJob, now: float) -> Claim:
    """A job that does not borrow has its instance until it ends."""
    terms = replace(job, guaranteed=not _borrows(job), reserves=_borrows(job))
    claim = claim_for(terms, where.gpu, where.slot.size, where.slot.size, now)
    return replace(claim, slot=where.slot, compute=Compute())


class _Round:
    def __init__(self, state: State, now: float, board: Board) -> None:
        self.state = state
        self.now = now
        self.board = board
        self.actions: list[Action] = []
        self.awaited_slots: dict[str, GpuSlot] = {}
        self.claims = {c.id: c for c in state.claims if c.gpu in self.board.gpus}
        self._started: set[GpuSlot] = set()
        self._may_move = True

    def keep_awaited_slots(self) -> None:
        waiting = {job.id for job in self.state.queue}
        waiting |= {claim.id for claim in self.claims.values() if claim.stopping}
        for name, where in self.state.awaited_slots.items():
            gpu = self.board.gpus.get(where.gpu)
            stands = gpu and gpu.mig and not gpu.drained and where.slot in gpu.mig.possible
            if stands and name in waiting and not self.board.in_the_way(where):
                self._give(name, Way(where))

    def _give(self, name: str, way: Way) -> None:
        self.board.take(name, way)
        self.awaited_slots[name] = way.where
        for tenant, home in way.moves:
            if tenant.left_over:
                self.actions += [Stop(process.pid) for process in self.claims[tenant.id].processes]
            else:
                self.actions.append(Requeue(tenant.id, move=home is not None))
            self.awaited_slots |= {tenant.id: home} if home else {}

    def serve_owners(self) -> None:
        for owner in self.claims.values():
            if owner.job or owner.stopping or not owner.slot:
                continue
            layout = self.board.layouts[owner.gpu]
            if owner.guarantee and not layout.at(owner.slot) and owner.slot not in layout.possible:
                self.actions.append(GiveUp(owner.id))
                continue
            never_lends = owner.kept_until > self.now or owner.idle_after == math.inf
            wants_it = owner.processes or never_lends
            for job in overlapping(self.state, GpuSlot(owner.gpu, owner.slot)):
                if owner.guarantee and not job.guarantee and (wants_it or job.slot != owner.slot):
                    left = (p for p in job.processes if p.expendable and not p.stopping)
                    self.actions += [Stop(process.pid) for process in left]
                stop = Requeue(job.id)
                leaves = job.borrows and not job.stopping and (wants_it or job.slot != owner.slot)
                if leaves and stop not in self.actions:
                    self.actions.append(stop)

    def move_off_drained(self) -> None:
        for uuid, gpu in self.board.gpus.items():
            for tenant in self.board.tenants[uuid] if gpu.drained and gpu.readable else ():
                if gpu.lends and tenant.loss < math.inf and (home := self.board.home_for(tenant)):
                    self.board.remove(tenant)
                    self._give(tenant.id, Way(home))
                    self.actions.append(Requeue(tenant.id, move=True))

    def _start(self, job: QueuedJob, where: GpuSlot) -> Cause:
        self._started.add(where)
        self.awaited_slots.pop(job.id, None)
        self.actions.append(Start(_claim_on(where, job, self.now)))
        return Cause.STARTED

    def _is_empty(self, where: GpuSlot) -> bool:
        layout = self.board.layouts[where.gpu]
        return layout.is_vacant(where.slot) and where not in self._started

    def _loan(self, choices: Choices) -> GpuSlot | None:
        def is_lent(where: GpuSlot) -> bool:
            there = overlapping(self.state, where)
            return len(there) == 1 and there[0].slot == where.slot and _lends(there[0], self.now)

        offered = (where for where in choices if self._is_empty(where) and is_lent(where))
        return min(offered, key=choices.__getitem__, default=None)

    def _reserve_slot(self, job: QueuedJob, choices: Choices) -> bool:
        """The fewest in its way can only become fewer, so this never starves it."""
        blockers = {where: self.board.in_the_way(where) for where in choices}
        clearing = [p for p in choices if all(t.left < math.inf for t in blockers[p])]
        if clearing:
            where = min(clearing, key=lambda where: len(blockers[where]))
            self.board.take(job.id, Way(where), job=False)
        return bool(clearing)

    def _way_for(self, job: QueuedJob, choices: Choices) -> Way | None:
        """Make room by moving jobs, or for a guaranteed job by evicting borrowers."""
        way = self.board.by_moving(choices) if self._may_move else None
        self._may_move = way is not None  # once that has failed, later jobs do not try it
        if way is None and job.guaranteed:
            return self.board.by_evicting(choices)
        return way

    def _find_slot(self, job: QueuedJob, aged: bool) -> Cause | None:
        """Give a job a slot to wait for. If it gets none, return what became of it."""
        choices = slots_for((gpu for gpu in self.board.gpus.values() if gpu.lends), job.share)
        if not choices:
            return Cause.CLOSED
        free = self.board.free_slot(choices)
        loan = self._loan(choices) if free is None and _borrows(job) else None
        if loan:
            return self._start(job, loan)
        way = Way(free) if free else self._way_for(job, choices)
        if way is None:
            return Cause.NEXT if aged and self._reserve_slot(job, choices) else Cause.INSTANCE
        self._give(job.id, way)
        return None

    def offer(self, job: QueuedJob, aged: bool) -> Cause:
        cause = None if job.id in self.awaited_slots else self._find_slot(job, aged)
        if cause:
            return cause
        where = self.awaited_slots[job.id]
        is_ready = self.board.gpus[where.gpu].lends and self._is_empty(where)
        if is_ready and not overlapping(self.state, where):
            return self._start(job, where)
        return Cause.CLEARING

    def changes(self) -> Iterator[Create | Destroy]:
        """One on each GPU at a time, and notebooks first."""
        owners = sorted(self.claims.values(), key=lambda claim: claim.since)
        wanted = [GpuSlot(c.gpu, c.slot) for c in owners if c.slot and c.guarantee and not c.job]
        wanted += self.awaited_slots.values()
        for uuid, layout in self.board.layouts.items():
            if self.board.gpus[uuid].readable and not layout.changing:
                steps = (self._step(layout, where) for where in wanted if where.gpu == uuid)
                yield from [*filter(None, steps), *_half_made(uuid, layout)][:1]

    def _step(self, layout: Layout, where: GpuSlot) -> Create | Destroy | None:
        instance, slot = layout.at(where.slot), where.slot
        claimed = any(claim.slot != slot for claim in overlapping(self.state, where))
        if claimed or (instance and instance.ready) or slot.mask & layout.fixed:
            return None
        old = [i for i in layout.instances if i.slot.mask & slot.mask and i is not instance]
        if any(each.occupied for each in old):
            return None
        return Destroy(where.gpu, old[0].slot) if old else Create(*where)


def _half_made(uuid: str, layout: Layout) -> Iterator[Destroy]:
    """What a crash left between two calls."""
    for instance in layout.instances:
        if not (instance.ready or instance.slot.mask & layout.fixed):
            yield Destroy(uuid, instance.slot)


def in_starting_order(state: State, now: float) -> list[QueuedJob]:
    """Return the queue with the jobs that have aged first, and the rest in the usual order."""
    jobs = in_order(list(state.queue), state, now) if state.queue else []
    aged = [job for job in jobs if has_aged(job, state.settings, now)]
    others = [job for job in jobs if not has_aged(job, state.settings, now)]
    return sorted(aged, key=lambda job: job.first_since) + others


def plan_instances(state: State, board: Board, now: float) -> tuple[list[Action], dict[str, Cause]]:
    """Return the actions, and why each job waits. The queue has only jobs that need instances."""
    this = _Round(state, now, board)
    this.serve_owners()
    this.keep_awaited_slots()
    this.move_off_drained()
    causes = {
        job.id: this.offer(job, has_aged(job, state.settings, now))
        for job in in_starting_order(state, now)
    }
    if this.awaited_slots != state.awaited_slots:
        this.actions.insert(0, AwaitSlots(this.awaited_slots))
    return [*this.actions, *this.changes()], causes
